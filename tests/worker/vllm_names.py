"""What abreast relies on in vLLM beyond its imports, and the releases that must have each part.

Run as a script, it fetches the Python sources of those releases into a folder:

    python tests/worker/vllm_names.py FOLDER [VERSION...]
"""

import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomli

from abreast.worker.registry import spec_of

V1, V2 = "<0.34", ">=0.32"  # the model runners, as far as abreast reaches into them
GPU, PARSER = "vllm.v1.worker.gpu", "vllm.parser"
CHAT = "vllm.entrypoints.openai.chat_completion.protocol"
TOOLS, THOUGHTS = "vllm.tool_parsers.abstract_tool_parser", "vllm.reasoning.abs_reasoning_parsers"

# Modules that only some releases have. Any other import must resolve in all of them.
MODULES = {
    "vllm.v1.sample": V1,
    "vllm.v1.spec_decode": V1,
    "vllm.v1.worker.cpu": V2,
    GPU: V2,
    f"{GPU}.spec_decode.speculator": ">=0.34",
    f"{GPU}.spec_decode.speculator_config": ">=0.34",
}

# A class, the releases, and its members. A method's keyword arguments follow it in brackets.
MEMBERS = [
    ("vllm.entrypoints.llm:LLM", "", "llm_engine collective_rpc apply_model"),
    ("vllm.v1.engine.llm_engine:LLMEngine", "", "vllm_config engine_core add_request step"),
    ("vllm.v1.engine.llm_engine:LLMEngine", "", "has_unfinished_requests reset_prefix_cache"),
    ("vllm.entrypoints.llm:LLM", "", "beam_search chat encode(pooling_task,tokenization_kwargs)"),
    ("vllm.entrypoints.llm:LLM", "", "score(pooling_params,tokenization_kwargs)"),
    ("vllm.pooling_params:PoolingParams", "", "use_activation dimensions"),
    ("vllm.config.pooler:PoolerConfig", "", "pooling_type task"),
    ("vllm.outputs:PoolingOutput", "", "data"),
    ("vllm.outputs:ScoringOutput", "", "score"),
    ("vllm.v1.engine.core_client:InprocClient", "", "engine_core"),
    ("vllm.v1.engine.core:EngineCore", "", "scheduler"),
    ("vllm.v1.core.sched.scheduler:Scheduler", "", "schedule update_from_output requests"),
    ("vllm.v1.core.sched.scheduler:Scheduler", "", "_preempt_request"),
    ("vllm.v1.core.sched.output:SchedulerOutput", "", "num_scheduled_tokens"),
    ("vllm.v1.core.sched.output:SchedulerOutput", "", "scheduled_spec_decode_tokens"),
    ("vllm.v1.core.sched.output:SchedulerOutput", "", "total_num_scheduled_tokens"),
    ("vllm.v1.core.sched.output:SchedulerOutput", "", "has_structured_output_requests"),
    (
        "vllm.v1.core.sched.output:SchedulerOutput",
        "",
        "scheduled_new_reqs scheduled_encoder_inputs",
    ),
    ("vllm.v1.core.sched.output:NewRequestData", "", "lora_request"),
    ("vllm.v1.core.sched.scheduler:Scheduler", "", "kv_cache_manager"),
    ("vllm.v1.core.kv_cache_manager:KVCacheManager", "", "usage"),
    ("vllm.v1.engine.llm_engine:LLMEngine", "", "abort_request add_request(lora_request)"),
    ("vllm.entrypoints.llm:LLM", "", "_preprocess_chat_one beam_search(lora_request)"),
    ("vllm.config.lora:LoRAConfig", "", "max_loras max_lora_rank max_cpu_loras"),
    ("vllm.v1.outputs:ModelRunnerOutput", "", "req_ids sampled_token_ids"),
    ("vllm.v1.request:Request", "", "request_id is_prefill_chunk is_finished num_tokens"),
    ("vllm.v1.request:Request", "", "all_token_ids"),
    ("vllm.outputs:RequestOutput", "", "request_id outputs finished num_cached_tokens"),
    ("vllm.outputs:RequestOutput", "", "prompt_token_ids prompt_logprobs"),
    ("vllm.outputs:CompletionOutput", "", "index token_ids text logprobs cumulative_logprob"),
    ("vllm.outputs:CompletionOutput", "", "finish_reason"),
    (f"{PARSER}.parser_manager:ParserManager", "", "get_parser(enable_auto_tools)"),
    (f"{PARSER}.abstract_parser:Parser", "", "reasoning_parser tool_parser adjust_request"),
    (f"{PARSER}.abstract_parser:Parser", "", "parse(model_output_token_ids) parse_delta(finished)"),
    (f"{PARSER}.abstract_parser:Parser", ">=0.32", "set_prompt_token_ids"),
    (f"{TOOLS}:ToolParser", "", "supports_required_and_named"),
    (f"{TOOLS}:ToolParserManager", "", "list_registered"),
    (f"{THOUGHTS}:ReasoningParser", "", "is_reasoning_end count_reasoning_tokens"),
    (f"{THOUGHTS}:ReasoningParserManager", "", "list_registered"),
    (f"{CHAT}:ChatCompletionRequest", "", "tools tool_choice chat_template_kwargs"),
    (
        f"{CHAT}:ChatCompletionRequest",
        "",
        "include_reasoning skip_special_tokens structured_outputs",
    ),
    ("vllm.sampling_params:StructuredOutputsParams", "", "structural_tag regex choice grammar"),
    *(
        (f"vllm.entrypoints.{folder}.protocol:{name}", releases, members)
        for folder, releases in (("openai.engine", "<0.29"), ("generate.base", ">=0.29"))
        for name, members in (
            ("DeltaMessage", "reasoning content tool_calls"),
            ("DeltaToolCall", "id index function"),
            ("FunctionCall", "name arguments"),
        )
    ),
    ("vllm.logprobs:Logprob", "", "logprob"),
    ("vllm.sampling_params:RequestOutputKind", "", "DELTA FINAL_ONLY"),
    ("vllm.sampling_params:SamplingParams", "", "prompt_logprobs"),
    ("vllm.sampling_params:SamplingParams", "", "logit_bias allowed_token_ids bad_words"),
    ("vllm.sampling_params:SamplingParams", "", "detokenize output_kind structured_outputs"),
    ("vllm.sampling_params:StructuredOutputsParams", "", "json"),
    ("vllm.entrypoints.generate.beam_search.utils:BeamSearchOutput", "", "sequences"),
    ("vllm.entrypoints.generate.beam_search.utils:BeamSearchSequence", "", "tokens cum_logprob"),
    ("vllm.config.vllm:VllmConfig", "", "model_config cache_config scheduler_config"),
    ("vllm.config.vllm:VllmConfig", "", "parallel_config speculative_config additional_config"),
    ("vllm.config.vllm:VllmConfig", V1, "use_v2_model_runner"),
    ("vllm.config.model:ModelConfig", "", "model dtype hf_config max_model_len enforce_eager"),
    ("vllm.config.cache:CacheConfig", "", "block_size num_gpu_blocks enable_prefix_caching"),
    ("vllm.config.cache:CacheConfig", "", "kv_cache_size_tokens"),
    ("vllm.config.scheduler:SchedulerConfig", "", "max_num_seqs max_num_batched_tokens"),
    ("vllm.config.scheduler:SchedulerConfig", "", "enable_chunked_prefill async_scheduling"),
    ("vllm.config.parallel:ParallelConfig", "", "distributed_executor_backend world_size"),
    ("vllm.config.speculative:SpeculativeConfig", "", "method num_speculative_tokens"),
    ("vllm.config.speculative:SpeculativeConfig", "", "prompt_lookup_min prompt_lookup_max"),
    ("vllm.engine.arg_utils:EngineArgs", "", "dtype max_model_len enable_prefix_caching seed"),
    ("vllm.engine.arg_utils:EngineArgs", "", "skip_tokenizer_init gpu_memory_utilization"),
    ("vllm.engine.arg_utils:EngineArgs", "", "kv_cache_memory_bytes num_gpu_blocks_override"),
    ("vllm.engine.arg_utils:EngineArgs", "", "enforce_eager load_format block_size max_logprobs"),
    ("vllm.platforms.interface:Platform", "", "device_type"),
    ("vllm.platforms.cpu:CpuPlatform", "", "check_and_update_config"),
    ("vllm.model_executor.models.registry:_ModelRegistry", "", "register_model"),
    ("vllm.model_executor.layers.rotary_embedding.base:RotaryEmbeddingBase", "", "rotary_dim"),
    (
        "vllm.model_executor.layers.rotary_embedding.base:RotaryEmbeddingBase",
        "",
        "_compute_cos_sin_cache",
    ),
    ("vllm.model_executor.layers.linear:ReplicatedLinear", "", "__init__(bias,return_bias,prefix)"),
    (
        "vllm.model_executor.layers.attention.attention:Attention",
        "",
        "__init__(scale,cache_config,prefix)",
    ),
    ("vllm.v1.worker.worker_base:WorkerBase", "", "model_runner"),
    ("vllm.v1.worker.gpu_model_runner:GPUModelRunner", V1, "drafter"),
    ("vllm.v1.spec_decode.ngram_proposer:NgramProposer", V1, "propose"),
    (f"{GPU}.model_runner:GPUModelRunner", "", "speculator"),
    (f"{GPU}.model_runner:GPUModelRunner", ">=0.34", "extensible_kv_cache"),
    (f"{GPU}.model_runner:GPUModelRunner", "", "kv_caches _dummy_sampler_run"),
    (f"{GPU}.states:RequestState", V2, "__init__(use_dense_all_token_ids) add_request"),
    (f"{GPU}.states:RequestState", V2, "all_token_ids total_len apply_staged_writes"),
    (f"{GPU}.buffer_utils:StagedWriteTensor", V2, "gpu"),
    (f"{GPU}.input_batch:InputBatch", V2, "req_ids num_reqs idx_mapping make_dummy"),
    (f"{GPU}.sample.sampler:Sampler", V2, "add_request apply_staged_writes"),
    (f"{GPU}.spec_decode.speculator:BaseSpeculator", ">=0.34", "propose(num_sampled,dummy_run)"),
    (f"{GPU}.spec_decode.speculator:BaseSpeculator", ">=0.34", "on_requests_finished reset_state"),
    (f"{GPU}.spec_decode.speculator:BaseSpeculator", ">=0.34", "init_cudagraph_manager capture"),
    (
        f"{GPU}.spec_decode.speculator_config:SpeculatorConfig",
        ">=0.34",
        "speculator_class default_model",
    ),
]


def fetch(folder, release):
    """Unpacks the package from the source archive of a release's last patch, unless it is there."""
    if (folder / release).is_dir():
        return
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--no-deps"]
    command += ["--format=pylock.toml", "--python-version=3.12", "--python-platform=linux"]
    lock = subprocess.check_output(command, input=f"vllm=={release}.*", text=True, cwd="/")
    url = tomli.loads(lock)["packages"][0]["sdist"]["url"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with urllib.request.urlopen(url) as reply, tarfile.open(fileobj=reply, mode="r|gz") as tar:
            for member in tar:
                _, *parts = Path(member.name).parts
                if parts[:1] == ["vllm"] and member.name.endswith(".py") and ".." not in parts:
                    (file := Path(scratch, release, *parts)).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    file.write_bytes(tar.extractfile(member).read() if member.isfile() else b"")
        Path(scratch, release).rename(folder / release)


if __name__ == "__main__":
    (sources := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda release: fetch(sources, release), sys.argv[2:] or spec_of("vllm").tested
            )
        )

"""With prompt lookup, transformers runs past a stop string. Shown without abreast."""

import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
prompt = tokenizer("one two three four five six " * 3 + "one", return_tensors="pt")

for label, lookup in (("expected", None), ("actual", 4)):
    ids = model.generate(
        **prompt,
        max_new_tokens=20,
        do_sample=False,
        prompt_lookup_num_tokens=lookup,
        stop_strings=["three"],
        tokenizer=tokenizer,
    )
    print(f"{label}: {tokenizer.decode(ids[0, prompt['input_ids'].shape[1] :])!r}")

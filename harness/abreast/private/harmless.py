"""What may be written out. A variable that nothing here vouches for is private."""

import os
import re
from pathlib import Path

# A switch, a small number, a version or an address, a reference to a variable, or a usual word.
_SETTING = re.compile(
    r"|-?\d{1,4}|\d{1,3}([.,:-]\d{1,3})+|\$\{?[A-Z_]+}?|\{(port|model)}|(?i:omit|empty|true|false"
    r"|none|on|off|yes|no|auto|default|cpu|cuda|b?float\d\d|debug|info|warn(ing)?|error)"
)
_VARIABLE = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS)_(\w*THREADS?\w*|PROC_BIND|PLACES|\w*AFFINITY|WAIT_POLICY|SPINCOUNT"
    r"|BLOCKTIME|DYNAMIC|SCHEDULE)|MALLOC_(\w+_|ARENA_MAX|CONF)|(PYTHON|LD_LIBRARY_)?PATH"
    r"|LD_PRELOAD|PYTHONHASHSEED|LANG|LC_(ALL|CTYPE)|TERM|TZ|C(C|XX)|(C|CXX|LD)FLAGS"
    r"|CMAKE_(ARGS|BUILD_TYPE)|\w+_VISIBLE_DEVICES|CUDA_(DEVICE_ORDER|MODULE_LOADING)"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|TORCH_(CUDA_ARCH_LIST|LOGS)|NCCL_(ALGO|PROTO|P2P_LEVEL)"
    r"|ATEN_CPU_CAPABILITY|(ONEDNN|DNNL)_MAX_CPU_ISA|CUBLAS_WORKSPACE_CONFIG"
    r"|(VLLM|SGLANG)_(\w+_)?(BACKEND|METHOD|MODE|LAYOUT|LEVEL|BIND|DEVICE|PLUGINS|SIZE|TIMEOUT)"
)
_KEY_WORD = re.compile(
    r"(api)?keys?|secrets?|passw(or)?ds?|pass(phrase)?|pwd|pat|auth(orization)?|bearer"
    r"|credentials?|cookies?|headers?|sig(nature)?"
)
_OF_A_VOCABULARY = {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "stop", "per"}


def is_setting(value: object) -> bool:
    """Returns whether a value can be no secret, wherever it stands."""
    text = str(value)
    return bool(_SETTING.fullmatch(text)) or all(map(_is_path, text.split(os.pathsep)))


def is_harmless_variable(name: str) -> bool:
    """Returns whether a variable is known to hold a setting, or the user has said that it does."""
    named = os.environ.get("ABREAST_PUBLIC_VARIABLES", "").replace(",", " ").split()
    return name in named or bool(_VARIABLE.fullmatch(name))


def names_a_key(name: str) -> bool:
    """Returns whether a flag or a field takes a credential. In this field, few tokens are one."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if words[-1:] and words[-1].endswith("token") and _OF_A_VOCABULARY.isdisjoint(words):
        return True
    return "key_value" not in name and any(map(_KEY_WORD.fullmatch, words))


def _is_path(text: str) -> bool:
    """A file that is yet to be made counts, so that the answer stays the same from run to run."""
    folder = Path(text).parent
    is_there = os.path.exists(text) or (folder != folder.parent and os.path.isdir(folder))  # noqa: PTH110, PTH112
    return text.startswith("/") and is_there

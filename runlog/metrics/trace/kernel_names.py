"""What a kernel's name says: its kind, and a short name for a screen."""

import re
from functools import cache

COLLECTIVE = "collective"
# The first that matches counts. Attention and convolution kernels have the words of a matrix product too.
_KINDS = {
    COLLECTIVE: r"[nr]ccl|msccl|nvshmem|cross_device_reduce|deep_ep::|(one|two)_shot_all_reduce|multimem_all_",
    "elementwise": r"^triton_poi_|elementwise",
    "reduction": r"^triton_(red|per)_",
    "attention": r"flash|fmha|attention|attn|sdpa",
    "normalization": r"(batch|layer|group|rms|instance)_?norm|\bbn_|gammabeta|softmax",
    "convolution": r"conv(?!ert)|[dw]grad|fprop|winograd|scudnn|cudnn::|fft2d|im2col|col2im|igemm_(fwd|bwd|wrw)",
    "matrix": r"(?<!fb)gemm|^bmm_|gemv|matmul|cutlass|cublas|nvjet|^Cijk_|xmma|^triton_tem_|splitK",
    "optimizer": r"multi_tensor_apply|adam|sgd",
}
_PLAIN_KINDS = {
    "reduction": r"reduce|scan|sort|topk|pool(?!ed)",
    "indexing": r"index|gather|scatter|embedding|CatArray|permute|transpose",
}
# These run an operation that only their template's arguments name.
_WRAPPER = re.compile(r"elementwise_kernel|^reduce_kernel|multi_tensor_apply_kernel|^(device_)?[kK]ernel\d?$")
_OPERATION = re.compile(
    r"\b(?!gpu_|(?:A|B)?(?:Unary|Binary)Functor|BinaryOp\w*Functor|ReduceOp\b|func_wrapper)"
    r"(\w*Functor\w*|\w+_kernel(?:_cuda|_impl)?|\w+Ops|\w+_functor|\w+KernelImpl|cutlass_\w+|\w*(?:Gemm|Attn)\w*"
    r"|multiplies|divides|plus|minus)\b"
)
_LONGEST = 2000


@cache
def kind_of(name: str) -> str:
    """Tell a kernel's kind by its function's own name, and failing that by its template's arguments."""
    for text in (_function(name), name[:_LONGEST]):
        for kind, words in (*_KINDS.items(), *_PLAIN_KINDS.items()):
            if re.search(words, text, re.IGNORECASE):
                return kind
    return "other"


def _demangled(name: str) -> str:
    """Read the qualified name from a C++ symbol, in which each part follows its length."""
    parts, rest = [], re.sub(r"^_ZN?L?", "", name)
    while rest != name and (length := re.match(r"\d{1,3}", rest)):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) or name


def _function(name: str) -> str:
    """Return the qualified name, without the return type, the template's arguments and the parameters."""
    name, count = re.sub(r"\(anonymous namespace\)::|\d\)>\(\d", "", _demangled(name[:_LONGEST])), 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    before, bracket, _ = name.partition("(")
    return (before.split() or [name])[-1] if bracket or before.startswith("void ") else before


def short_name(name: str) -> str:
    function = _function(name).rpartition("::")[2] or name
    if _WRAPPER.search(function) and (operation := _OPERATION.search(name.partition("<")[2][:_LONGEST])):
        wrapper = re.sub(r"^(vectorized|unrolled)_|_?(apply_|device_)?[kK]ernel.*", "", function)
        return f"{wrapper} {re.sub(r'_kernel(_cuda|_impl)?$', '', operation[1])}".strip()
    return re.sub(r"^(Cijk_[A-Za-z]+_[A-Za-z]+_[A-Z0-9]+)_.*?(MT\d+x\d+x\d+).*", r"\1_\2", function)

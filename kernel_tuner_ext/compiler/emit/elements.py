"""Loads, stores and conversions of each element type, and the activations. None of them needs a header.

Kernels compute in `float`. In memory, a 16-bit element is an `unsigned short`, and a vector of them is 1 to 4 words.
"""

from collections.abc import Sequence

from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.ir import Tensor, Workload

VECTOR_BYTES = 16
"""The widest load or store of a thread."""

_COMPONENTS = "xyzw"

# `from_<type>` gives the float for some bits, `to_<type>` rounds to the nearest even, and `pack_<type>` rounds a pair.
_CUDA_FLOAT16 = """#ifdef __CUDACC__
__device__ __forceinline__ float from_float16(unsigned short bits) {
  float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x;
}
__device__ __forceinline__ unsigned short to_float16(float x) {
  unsigned short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits;
}
#else
inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
#endif
"""
_CUDA_BFLOAT16 = """__device__ __forceinline__ float from_bfloat16(unsigned short bits) {
  union { unsigned word; float x; } both = {(unsigned)bits << 16}; return both.x;
}
__device__ __forceinline__ unsigned short to_bfloat16(float x) {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
  unsigned short bits; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits;
#else
  union { float x; unsigned word; } both = {x};
  return x != x ? 0x7fff : (both.word + 0x7fff + (both.word >> 16 & 1)) >> 16;
#endif
}
"""
_CUDA_PACK = """__device__ __forceinline__ unsigned pack_{dtype}(float low, float high) {{
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
  unsigned word; asm("cvt.rn.{ptx}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low)); return word;
#else
  return to_{dtype}(low) | (unsigned)to_{dtype}(high) << 16;
#endif
}}
"""
_OPENCL_FLOAT16 = """float from_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
ushort to_float16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
"""
_OPENCL_BFLOAT16 = """float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }
ushort to_bfloat16(float x) { return isnan(x) ? 0x7fff : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16; }
"""
_OPENCL_PACK = "uint pack_{dtype}(float low, float high) {{ return to_{dtype}(low) | (uint)to_{dtype}(high) << 16; }}\n"

_C_FLOAT16 = """static inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static inline unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
"""

_CONVERSIONS = {
    ("c", "float16"): _C_FLOAT16,
    ("c", "bfloat16"): _CUDA_BFLOAT16.replace("__device__ __forceinline__", "static inline"),
    ("cuda", "float16"): _CUDA_FLOAT16 + _CUDA_PACK.format(dtype="float16", ptx="f16"),
    ("cuda", "bfloat16"): _CUDA_BFLOAT16 + _CUDA_PACK.format(dtype="bfloat16", ptx="bf16"),
    ("opencl", "float16"): _OPENCL_FLOAT16 + _OPENCL_PACK.format(dtype="float16"),
    ("opencl", "bfloat16"): _OPENCL_BFLOAT16 + _OPENCL_PACK.format(dtype="bfloat16"),
}

_ACTIVATIONS = {
    "relu": "x < 0.0f ? 0.0f : x",  # a NaN stays one, as in NumPy and PyTorch; `fmax` would hide it
    "relu6": "x < 0.0f ? 0.0f : x > 6.0f ? 6.0f : x",
    "gelu": "0.5f * x * (1.0f + erf{f}(x * 0.70710678f))",
    "silu": "x / (1.0f + exp{f}(-x))",
}


def definitions(workload: Workload, language: Language) -> str:
    """The functions for the workload's conversions, maximum and epilogue. A source may hold this text twice."""
    narrow = sorted({tensor.dtype for tensor in workload.inputs if tensor.itemsize == 2})
    texts = {dtype: _CONVERSIONS[language.name, dtype] for dtype in narrow}
    for name, formula in _ACTIVATIONS.items():
        if name in workload.activations:
            value = formula.format(f=language.float_suffix)
            texts[name] = f"{language.inline}float apply_{name}(float x) {{ return {value}; }}\n"
    if workload.reduction == "max":  # it passes a NaN on too
        texts["larger"] = f"{language.inline}float larger(float a, float b) {{ return b > a || b != b ? b : a; }}\n"
    return "".join(guarded(name, text) for name, text in texts.items())


def start_of(workload: Workload, language: Language) -> str:
    """An accumulator's value before its first term."""
    return f"-{language.infinity}" if workload.reduction == "max" else "0.0f"


def guarded(name: str, text: str) -> str:
    return f"#ifndef KTE_{name.upper()}\n#define KTE_{name.upper()}\n{text}#endif\n\n"


def element_type(tensor: Tensor) -> str:
    return "unsigned short" if tensor.itemsize == 2 else "float"


def load(tensor: Tensor, index: Linear | str) -> str:
    """An element in global memory, as a float."""
    element = f"{tensor.name}_global[{index}]"
    return f"from_{tensor.dtype}({element})" if tensor.itemsize == 2 else element


def vector_type(tensor: Tensor, width: int) -> str:
    """The type that holds 2 or more elements, up to 16 bytes."""
    return f"float{width}" if tensor.itemsize == 4 else "unsigned" if width == 2 else f"uint{width // 2}"


def load_vector(language: Language, tensor: Tensor, index: Linear | str, width: int) -> str:
    """A `vector_type` in global memory. The index has to be a multiple of the width."""
    array = f"{tensor.name}_global"
    if tensor.itemsize == 4:
        return language.load_vector.format(width=width, array=array, index=index)
    return f"*({language.global_space}const {vector_type(tensor, width)}*)({array} + ({index}))"


def lanes_of(tensor: Tensor, vector: str, width: int) -> list[str]:
    """The floats in a variable of `vector_type`."""
    if tensor.itemsize == 4:
        return [f"{vector}.{component}" for component in _COMPONENTS[:width]]
    words = [vector] if width == 2 else [f"{vector}.{component}" for component in _COMPONENTS[: width // 2]]
    return [f"from_{tensor.dtype}({word}{half})" for word in words for half in (" & 0xffff", " >> 16")]


def store(language: Language, tensor: Tensor, index: Linear | str, values: Sequence[str]) -> str:
    """Round floats and store them side by side in one access. The index has to be a multiple of their number."""
    array, width = f"{tensor.name}_global", len(values)
    if width == 1:
        return f"{array}[{index}] = {f'to_{tensor.dtype}({values[0]})' if tensor.itemsize == 2 else values[0]};"
    if tensor.itemsize == 4:
        value = language.vector.format(width=width, lanes=", ".join(values))
        return language.store_vector.format(width=width, array=array, index=index, value=value)
    words = ", ".join(f"pack_{tensor.dtype}({a}, {b})" for a, b in zip(values[::2], values[1::2], strict=True))
    value = words if width == 2 else language.words.format(width=width // 2, lanes=words)
    return f"*({language.global_space}{vector_type(tensor, width)}*)({array} + ({index})) = {value};"


def widening_functions(language: Language, tensor: Tensor) -> str:
    """For tiles of floats that are filled from a 16-bit tensor, and otherwise nothing.

    `load_<width>_<type>` gives a `float2` or a `float4`. `copy_<width>_<type>` moves 1 to 8 elements, or zeros.
    """
    if tensor.itemsize != 2:
        return ""
    source, dtype, lines = f"{language.global_space}const unsigned short* from", tensor.dtype, []
    for width in (1, 2, 4, 8):
        kind = vector_type(tensor, width) if width > 1 else element_type(tensor)
        held = f"*({language.global_space}const {kind}*)from"
        zero = language.words.format(width=width // 2, lanes=", ".join("0" * (width // 2))) if width > 2 else "0"
        lanes = lanes_of(tensor, "held", width) if width > 1 else [f"from_{dtype}(held)"]
        each = min(width, 4)
        values = [language.vector.format(width=each, lanes=", ".join(lanes[n : n + 4])) for n in range(0, width, 4)]
        stores = [
            language.store_vector.format(width=each, array="to", index=4 * n, value=x) for n, x in enumerate(values)
        ]
        if width in (2, 4):
            lines += [f"{language.inline}float{width} load_{width}_{dtype}({source}) {{"]
            lines += [f"  const {kind} held = {held};", f"  return {values[0]};", "}"]
        lines += [f"{language.inline}void copy_{width}_{dtype}({language.shared_pointer} to, {source}, bool inside) {{"]
        lines += [f"  const {kind} held = inside ? {held} : {zero};"]
        lines += [*(f"  {each}" for each in (stores if width > 1 else [f"*to = {lanes[0]};"])), "}"]
    return guarded(f"widening_{dtype}", "\n".join(lines) + "\n")

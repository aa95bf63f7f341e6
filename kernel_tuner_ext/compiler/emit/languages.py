"""The spellings in which CUDA, OpenCL and C differ."""

from kernel_tuner_ext.errors import InputError

WARP_SIZE = 32
"""The generated code is the same for every device, so it assumes CUDA's."""

STATIC_SHARED_BYTES = 48 * 1024
"""CUDA gives a block more than this only as dynamic shared memory."""


_CUDA_COPIES = r"""#ifndef KTE_COPIES
#define KTE_COPIES
#if __CUDA_ARCH__ >= 800
#define KTE_COPY(name, type, level, bytes)                                                        \
  __device__ __forceinline__ void name(float* to, const float* from, bool inside) {               \
    asm volatile("{ .reg .pred zero; setp.eq.b32 zero, %2, 0; cp.async." level ".shared.global "  \
                 "[%0], [%1], " bytes ", zero; }"                                                 \
                 :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"((int)inside));    \
  }
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending> __device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
}
#else
#define KTE_COPY(name, type, level, bytes)                                           \
  __device__ __forceinline__ void name(float* to, const float* from, bool inside) {  \
    *(type*)to = inside ? *(const type*)from : type();                               \
  }
__device__ __forceinline__ void commit_copies() {}
template <int pending> __device__ __forceinline__ void await_copies() {}
#endif
KTE_COPY(copy_1, float, "ca", "4")
KTE_COPY(copy_2, float2, "ca", "8")
KTE_COPY(copy_4, float4, "cg", "16")
#endif

"""

_OPENCL_COPIES = """#define copy_1(to, from, inside) (*(to) = (inside) ? *(from) : 0.0f)
#define copy_2(to, from, inside) vstore2((inside) ? vload2(0, from) : (float2)(0.0f), 0, to)
#define copy_4(to, from, inside) vstore4((inside) ? vload4(0, from) : (float4)(0.0f), 0, to)

"""


class Language:
    """Format strings, as CUDA spells them. Another language overrides them."""

    name = "cuda"
    suffix = "cu"
    function = 'extern "C" __global__ void __launch_bounds__({threads}{blocks}) {name}'
    input = "const {type}* __restrict__ {name}"
    output = "{type}* __restrict__ {name}"
    thread = "threadIdx.x"
    global_space = ""
    block = "blockIdx.x"
    barrier = "__syncthreads();"
    float_suffix = "f"
    infinity = "__uint_as_float(0x7f800000u)"  # NVRTC has no INFINITY
    inline = "__device__ __forceinline__ "
    words = "make_uint{width}({lanes})"
    shared = "__shared__ __align__(16) float {name}[{size}];"
    dynamic_shared: str | None = "extern __shared__ __align__(16) float {name}[];"
    shared_pointer = "float*"
    vector = "make_float{width}({lanes})"
    load_vector = "*(const float{width}*)({array} + ({index}))"
    store_vector = "*(float{width}*)({array} + ({index})) = {value};"
    shuffle_down: str | None = "__shfl_down_sync({mask}, {value}, {distance})"
    copy_functions = _CUDA_COPIES  # `copy_1`, `copy_2` and `copy_4` move so many floats, or zeros, to shared memory
    commit_copies: tuple[str, ...] = ("commit_copies();",)  # closes a group of asynchronous copies

    def await_copies(self, pending: int) -> list[str]:
        """Wait for a thread's groups of copies, except for so many of the latest."""
        return [f"await_copies<{pending}>();"]


class OpenCL(Language):
    """Its copies are ordinary loads and stores."""

    name = "opencl"
    suffix = "cl"
    function = "__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}"
    input = "__global const {type}* restrict {name}"
    output = "__global {type}* restrict {name}"
    thread = "get_local_id(0)"
    global_space = "__global "
    block = "get_group_id(0)"
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
    float_suffix = ""
    infinity = "INFINITY"
    inline = ""
    words = "(uint{width})({lanes})"
    shared = "__local float {name}[{size}];"
    dynamic_shared = None
    shared_pointer = "__local float*"
    vector = "(float{width})({lanes})"
    load_vector = "vload{width}(0, {array} + ({index}))"
    store_vector = "vstore{width}({value}, 0, {array} + ({index}));"
    shuffle_down = None
    copy_functions = _OPENCL_COPIES
    commit_copies = ()

    def await_copies(self, pending: int) -> list[str]:
        return []


class C(Language):
    """Only conversions, activations and infinity are spelt through this. `openmp` has the rest."""

    name = "c"
    suffix = "cpp"
    infinity = "__builtin_inff()"
    inline = "static inline "


_LANGUAGES = {each.name: each for each in (Language(), OpenCL(), C())}


def language_named(name: str) -> Language:
    try:
        return _LANGUAGES[name]
    except KeyError:
        raise InputError(f"Kernels are generated in {' or '.join(_LANGUAGES)}, not in {name!r}.") from None

// The names are oneDNN's own, for processors that a test may never run on.
#include "runtime/kernels/convolution/onednn_convolution.h"

#include <gtest/gtest.h>

namespace troupe {
namespace {

TEST(OneDnnImplementations, ThoseMadeForAProcessorAreUsed) {
  for (const char* name :
       {"brdgmm_dw:avx512_core", "brgconv:avx512_core",
        "brgconv_1x1:avx512_core", "ip:brgemm:avx512_core", "jit:avx2",
        "jit:avx512_core", "jit_1x1:avx2", "jit_dw:avx2", "jit_dw:sse41",
        "jit_fp32_wino_2x3:avx512_core", "jit_wino_4x3:avx512_core"})
    EXPECT_FALSE(IsSlowImplementation(name)) << name;
}

TEST(OneDnnImplementations, ReferenceCodeAndPlainProductsAreTurnedDown) {
  for (const char* name :
       {"ref:any", "ref_fused_convolution:any", "ref_int8:any", "x64:gemm:jit",
        "x64:gemm:blas", "gemm:jit", "gemm:ref", "x64:gemm_s8u8s32:jit",
        "igemm_s8u8s32:blas", "ip:x64:gemm:jit"})
    EXPECT_TRUE(IsSlowImplementation(name)) << name;
}

}  // namespace
}  // namespace troupe

#include "runtime/kernels/builtin_kernels.h"

#include "runtime/kernels/algebra/algebra_kernels.h"
#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/audio/audio_kernels.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/layers/layer_kernels.h"
#include "runtime/kernels/math/math_kernels.h"
#include "runtime/kernels/nn/nn_kernels.h"
#include "runtime/kernels/numerics/numerics_kernels.h"
#include "runtime/kernels/quantized/quantized_kernels.h"
#include "runtime/kernels/queue/queue_kernels.h"
#include "runtime/kernels/records/record_kernels.h"
#include "runtime/kernels/sampling/sampling_kernels.h"
#include "runtime/kernels/state/state_kernels.h"
#include "runtime/kernels/summary/summary_kernels.h"
#include "runtime/kernels/table/table_kernels.h"
#include "runtime/kernels/text/text_kernels.h"
#include "runtime/kernels/training/training_kernels.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {

const KernelRegistry& BuiltinKernels() {
  static const KernelRegistry* const kKernels = [] {
    auto* kernels = new KernelRegistry;
    AddAlgebraKernels(*kernels);
    AddArrayKernels(*kernels);
    AddCompositeKernels(*kernels);
    AddImageKernels(*kernels);
    AddMathKernels(*kernels);
    AddNnKernels(*kernels);
    AddNumericsKernels(*kernels);
    AddRecordKernels(*kernels);
    AddStateKernels(*kernels);
    AddAudioKernels(*kernels);
    AddMutexKernels(*kernels);
    AddQueueKernels(*kernels);
    AddWaitingKernels(*kernels);
    AddCandidateKernels(*kernels);
    AddDistributionKernels(*kernels);
    AddFractionalPoolKernels(*kernels);
    AddRandomChoiceKernels(*kernels);
    AddDebugKernels(*kernels);
    AddSummaryKernels(*kernels);
    AddDenseTableKernels(*kernels);
    AddRemappingKernels(*kernels);
    AddTextKernels(*kernels);
    AddBatchKernels(*kernels);
    AddCudnnKernels(*kernels);
    AddGlobalNormKernels(*kernels);
    AddDescentKernel(*kernels);
    AddExchangeKernels(*kernels);
    AddShardKernels(*kernels);
    AddShareKernels(*kernels);
    AddQuantizedKernels(*kernels);
    AddXlaKernels(*kernels);
    return kernels;
  }();
  return *kKernels;
}

}  // namespace troupe

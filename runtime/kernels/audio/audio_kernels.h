#ifndef TROUPE_RUNTIME_KERNELS_AUDIO_AUDIO_KERNELS_H_
#define TROUPE_RUNTIME_KERNELS_AUDIO_AUDIO_KERNELS_H_

#include "runtime/device/kernel_registry.h"

namespace troupe {

void AddAudioKernels(KernelRegistry& kernels);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_AUDIO_AUDIO_KERNELS_H_

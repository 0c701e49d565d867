#ifndef TROUPE_RUNTIME_KERNELS_TRAINING_SOURCE_TOOLS_H_
#define TROUPE_RUNTIME_KERNELS_TRAINING_SOURCE_TOOLS_H_

#include "runtime/data/source/row_source.h"
#include "runtime/kernels/common/lossless_convert.h"
#include "runtime/kernels/image/fit_image.h"

namespace troupe {

// Has sources convert numbers and resize pictures as the kernels do.
inline SourceTools MakeSourceTools(CpuDevice& device, const FileAccess& files) {
  return {&device, &files, ConvertLosslessly, FitImage};
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TRAINING_SOURCE_TOOLS_H_

#ifndef TROUPE_RUNTIME_KERNELS_IMAGE_FIT_IMAGE_H_
#define TROUPE_RUNTIME_KERNELS_IMAGE_FIT_IMAGE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"

namespace troupe {

// Decodes a JPEG, PNG, GIF or BMP file and resizes it into one row of `batch`,
// which is [rows, height, width, channels] with 1, 3 or 4 channels.
//
// The values are those of Keras's image_dataset_from_directory: the first
// frame, stretched bilinearly without antialiasing, from 0 to 255. A batch of
// another type than float32 gets them as Cast would give them. A damaged file
// is INVALID_ARGUMENT, and the caller adds its name.
//
// It runs on the caller's thread. Several may fill rows of one batch at once.
absl::Status FitImage(absl::string_view bytes, Tensor& batch, int64_t row,
                      Allocator& allocator, const StopSignal& stop = {});

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_IMAGE_FIT_IMAGE_H_

#ifndef TROUPE_RUNTIME_STABLEHLO_RULES_IMAGE_LAYOUT_H_
#define TROUPE_RUNTIME_STABLEHLO_RULES_IMAGE_LAYOUT_H_

#include "runtime/kernels/convolution/window.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {

// What the host's kernels make of a node's attributes, such as a WindowRule or
// a ChannelOrder, so that both read them alike.
template <typename Reader, typename... Args>
absl::StatusOr<Reader> ReadAsKernel(const OpContext& op, const Args&... args) {
  KernelSetup setup = {.op = op.node().op, .attrs = op.attrs()};
  const Reader reader(setup, args...);
  TROUPE_RETURN_IF_ERROR(setup.status);
  return reader;
}

// Rules compute with channels last. XLA chooses the layout in memory, so these
// cost nothing.
inline Value ChannelsLast(const ChannelOrder& order, Value image) {
  if (image.rank() < 2) return Misfit(image);
  return Transpose(image, order.ToChannelsLast(Axes(0, image.rank())));
}
inline Value InNodeOrder(const ChannelOrder& order, Value image) {
  if (!order.channels_first() || image.rank() < 2) return image;
  Shape axes = Axes(0, image.rank() - 1);
  axes.insert(axes.begin() + 1, image.rank() - 1);
  return Transpose(image, axes);
}

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_RULES_IMAGE_LAYOUT_H_

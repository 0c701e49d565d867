#include "runtime/kernels/convolution/window.h"

#include <limits>

namespace troupe {
namespace {

constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();

bool IsCountable(absl::Span<const int64_t> dims) {
  const int64_t count = NumElements(dims);
  return count >= 0 && count <= kMaxExtent &&
         std::ranges::all_of(dims,
                             [](int64_t dim) { return dim <= kMaxExtent; });
}

int64_t CyclesPerWindow(const Windows& windows) {
  return 20 + std::min(windows.Taps(), windows.InputPixels()) *
                  (4 + windows.channels / 4);
}

}  // namespace

Shape Windows::OutputShape(int64_t output_channels) const {
  Shape shape = {batch};
  for (const WindowAxis& axis : SpatialAxes()) shape.push_back(axis.output);
  shape.push_back(output_channels);
  return shape;
}

void Windows::ForEach(int64_t begin, int64_t end,
                      absl::FunctionRef<void(const Window&)> visit) const {
  Window window{.axes = axes, .index = begin};
  while (window.index < end) {
    const int64_t row = window.index / axes[2].output;
    const int64_t plane = row / axes[1].output;
    window.image_offset = plane / axes[0].output * InputPixels() * channels;
    window.taps[0] = axes[0].TapsAt(plane % axes[0].output);
    window.taps[1] = axes[1].TapsAt(row % axes[1].output);
    for (int64_t x = window.index % axes[2].output;
         x < axes[2].output && window.index < end; ++x, ++window.index) {
      window.taps[2] = axes[2].TapsAt(x);
      visit(window);
    }
  }
}

void Windows::ForEachInParallel(
    const CpuDevice& device,
    absl::FunctionRef<void(const Window&)> visit) const {
  if (channels == 0 || count() == 0) return;
  device.ParallelFor(
      count(), CyclesPerWindow(*this),
      [&](int64_t begin, int64_t end) { ForEach(begin, end, visit); });
}

void Windows::ForEachByImage(
    const CpuDevice& device,
    absl::FunctionRef<void(const Window&)> visit) const {
  if (channels == 0 || count() == 0) return;
  const int64_t pixels = OutputPixels();
  device.ParallelFor(batch,
                     pixels * std::min(CyclesPerWindow(*this), kMaxExtent),
                     [&](int64_t begin, int64_t end) {
                       ForEach(begin * pixels, end * pixels, visit);
                     });
}

WindowRule::WindowRule(KernelSetup& setup, int spatial_rank)
    : order_(setup), spatial_rank_(spatial_rank) {
  setup.Fail(Read(setup.attrs));
}

absl::Status WindowRule::Read(const Attributes& attrs) {
  if (spatial_rank_ < 1 || spatial_rank_ > 3) {
    return InvalidArgument("strides must describe 1 to 3 spatial axes, not ",
                           spatial_rank_);
  }
  if (attrs.Find("strides") != nullptr)
    TROUPE_RETURN_IF_ERROR(SetStrides(attrs.Ints("strides")));
  for (const char* name : {"dilations", "rates"}) {
    if (attrs.Ints(name).empty()) continue;
    TROUPE_ASSIGN_OR_RETURN(const Shape dilations,
                            SpatialItems(attrs.Ints(name), name));
    for (int i = 0; i < spatial_rank_; ++i)
      axes_[3 - spatial_rank_ + i].dilation = dilations[i];
  }
  return ReadPadding(attrs);
}

absl::Status WindowRule::ReadPadding(const Attributes& attrs) {
  const std::string padding = attrs.String("padding");
  const std::vector<int64_t>& amounts = attrs.Ints("explicit_paddings");
  pads_to_same_ = padding == "SAME";
  if (pads_to_same_ || padding == "VALID") {
    if (amounts.empty()) return absl::OkStatus();
    return InvalidArgument("explicit_paddings needs padding to be EXPLICIT");
  }
  if (padding != "EXPLICIT")
    return InvalidArgument("padding '", padding,
                           "' is not SAME, VALID or EXPLICIT");
  if (std::ssize(amounts) != 2 * rank()) {
    return InvalidArgument("explicit_paddings must have ", 2 * rank(),
                           " values, not ", amounts.size());
  }
  for (int i = 0; i < 2 * rank(); ++i) {
    const int spatial = i / 2 - (order_.channels_first() ? 2 : 1);
    const bool is_spatial = spatial >= 0 && spatial < spatial_rank_;
    if (amounts[i] < 0 || amounts[i] > (is_spatial ? kMaxExtent : 0)) {
      return InvalidArgument(
          "explicit_paddings must lie in [0, 2^31) and be 0 for the batch and "
          "channels; value ",
          i, " is ", amounts[i]);
    }
    if (!is_spatial) continue;
    WindowAxis& axis = axes_[3 - spatial_rank_ + spatial];
    (i % 2 == 0 ? axis.pad_before : axis.pad_after) = amounts[i];
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> WindowRule::SpatialItems(absl::Span<const int64_t> items,
                                               absl::string_view what) const {
  if (std::ssize(items) != rank() ||
      std::ranges::any_of(
          items, [](int64_t item) { return item < 1 || item > kMaxExtent; })) {
    return InvalidArgument(what, " must be ", rank(),
                           " numbers in [1, 2^31), not ", items);
  }
  const Shape ordered = order_.ToChannelsLast(items);
  if (ordered.front() != 1 || ordered.back() != 1) {
    return Unimplemented(
        what, " must be 1 for the batch and the channels, but is ", items);
  }
  return Shape(ordered.begin() + 1, ordered.end() - 1);
}

absl::Status WindowRule::SetStrides(absl::Span<const int64_t> strides) {
  TROUPE_ASSIGN_OR_RETURN(const Shape spatial,
                          SpatialItems(strides, "strides"));
  for (int i = 0; i < spatial_rank_; ++i)
    axes_[3 - spatial_rank_ + i].stride = spatial[i];
  return absl::OkStatus();
}

absl::StatusOr<Windows> WindowRule::Over(
    absl::Span<const int64_t> image_shape,
    absl::Span<const int64_t> sizes) const {
  if (std::ssize(image_shape) != rank() || NumElements(image_shape) < 0) {
    return InvalidArgument("the input must have a valid shape of rank ", rank(),
                           ", not ", image_shape);
  }
  const Shape shape = order_.ToChannelsLast(image_shape);
  if (!IsCountable(absl::MakeSpan(shape).subspan(1, spatial_rank_)) ||
      !IsCountable(sizes) || NumElements(sizes) == 0) {
    return InvalidArgument(
        "cannot slide a window of ", sizes, " over ", image_shape,
        ": it must not be empty, and each must have under 2^31 pixels");
  }
  Windows windows{shape.front(), shape.back(), spatial_rank_, axes_};
  for (int i = 0; i < spatial_rank_; ++i) {
    WindowAxis& axis = windows.axes[3 - spatial_rank_ + i];
    axis.input = shape[i + 1];
    axis.size = sizes[i];
    if (pads_to_same_) {
      axis.output = (axis.input + axis.stride - 1) / axis.stride;
      const int64_t padding = std::max<int64_t>(
          0, (axis.output - 1) * axis.stride + axis.span() - axis.input);
      axis.pad_before = padding / 2;
      axis.pad_after = padding - axis.pad_before;
    } else {
      axis.output = (axis.pad_before + axis.input + axis.pad_after -
                     axis.span() + axis.stride) /
                    axis.stride;
    }
    if (axis.output < 0)
      return InvalidArgument("a window of ", sizes,
                             " does not fit an input of shape ", image_shape);
  }
  const Shape output = windows.OutputShape(1);
  if (NumElements(output) < 0 ||
      !IsCountable(absl::MakeSpan(output).subspan(1))) {
    return InvalidArgument("an output of ", output, " pixels is too large");
  }
  return windows;
}

}  // namespace troupe

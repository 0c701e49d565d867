#include "runtime/kernels/convolution/depthwise_convolution.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/container/fixed_array.h"
#include "runtime/device/work_note.h"
#include "runtime/kernels/convolution/depthwise_loops.h"
#include "runtime/kernels/convolution/sweep.h"
#include "runtime/kernels/product/tiled_product.h"

namespace troupe {
namespace {

// Threads share out the channels in these, which are whole panels.
constexpr int64_t kSliceChannels = 64;
// Up to so many channels are better taken together, and read in order.
constexpr int64_t kMostUnslicedChannels = 160;
constexpr int64_t kMostLineWindows = 512;
constexpr int64_t kMostBandLines = 32;
// An expansion's product should have about this many rows.
constexpr int64_t kExpandedPixels = 96;
constexpr int64_t kMostExpandedFloats = 1 << 20;

int64_t LinesExpandedAtOnce(const WindowAxes& axes) {
  return std::min(CountParts(kExpandedPixels, axes[2].input), axes[1].input);
}

// The lines that are kept of an expansion, in a ring.
int64_t LinesInRing(const WindowAxes& axes) {
  const int64_t at_once = LinesExpandedAtOnce(axes);
  return RoundUp(std::min(axes[1].span() + at_once - 1, axes[1].input),
                 at_once);
}

// Some of the windows of one plane of results, in some channels.
struct Box {
  int64_t area;  // Its number among those of the same channels.
  int64_t plane;
  int64_t first_row;
  int64_t end_row;
  int64_t first_window;
  int64_t windows;
  int64_t first_channel;
  int64_t channels;
};

// Cuts a sweep into boxes, and describes their lines.
class Boxes {
 public:
  // `depth` is that of the input's expansion, or zero.
  Boxes(const Sweep& sweep, int threads, int64_t depth = 0)
      : sweep_(sweep),
        planes_(sweep.batch * sweep.axes[0].output),
        stretches_(depth > 0 ? 1
                             : CountParts(sweep.width(), kMostLineWindows)) {
    const auto& [planes, rows, columns] = sweep.axes;
    if (columns.dilation == 1 && HasLoopsForRun(columns.size, columns.stride))
      run_taps_ = columns.size;
    // Threads that share a plane take bands of it, unless the lines that both
    // would expand cost more than fetching each other's channels afterwards.
    const int64_t sharers = threads / std::gcd(planes_ * stretches_, threads);
    const double overlap = static_cast<double>((rows.span() - rows.stride) *
                                               columns.input * sharers);
    const bool shares_slices =
        sweep.channels >= sharers * kSliceChannels && depth > 0 &&
        CyclesOfTerms(overlap * static_cast<double>(depth + 12)) >
            0.4 * static_cast<double>(rows.output * columns.output);
    bands_ = CountParts(rows.output, kMostBandLines);
    if (!shares_slices)
      bands_ = std::min(RoundUp(bands_, sharers), rows.output);
    if (shares_slices || sweep.channels > kMostUnslicedChannels ||
        columns.size > 5)
      slices_ = CountParts(sweep.channels, kSliceChannels);
  }

  int64_t areas() const { return planes_ * bands_ * stretches_; }
  int64_t count() const { return areas() * slices_; }

  Box operator[](int64_t number) const {
    const int64_t area = number / slices_;
    const int64_t stretch = area % stretches_;
    const int64_t band = area / stretches_ % bands_;
    const int64_t rows = sweep_.axes[1].output;
    const int64_t first_window = sweep_.width() * stretch / stretches_;
    const int64_t channel = number % slices_ * kSliceChannels;
    return {area,
            area / stretches_ / bands_,
            rows * band / bands_,
            rows * (band + 1) / bands_,
            first_window,
            sweep_.width() * (stretch + 1) / stretches_ - first_window,
            channel,
            slices_ == 1 ? sweep_.channels
                         : std::min(kSliceChannels, sweep_.channels - channel)};
  }

  // Calls `visit(line, offset in the target)` for each line of the box.
  // `find(plane, row)` gives a line of the source, at the box's first channel,
  // and is asked for no more than a window's span behind the last that it gave.
  template <typename Find, typename Visitor>
  void ForEachLine(const Box& box, int64_t pixel_step, bool prefetches,
                   const Find& find, const Visitor& visit) const {
    const auto& [planes, rows, columns] = sweep_.axes;
    const std::vector<int64_t>& taps = sweep_.filter_taps;
    absl::FixedArray<TapRun, 64> runs(std::ssize(taps) / run_taps_);
    DepthwiseLine line = {
        .windows = box.windows,
        .channels = box.channels,
        .stride = columns.stride,
        .width = columns.input,
        .pixel_step = pixel_step,
        .runs = runs.data(),
        .run_taps = run_taps_,
        .tap_step = run_taps_ > 1 ? (taps[1] - taps[0]) * sweep_.channels : 0,
        .out_step = sweep_.target_strides[3],
        .next_out = sweep_.target_strides[2]};
    const TapRange deep = planes.TapsAt(box.plane % planes.output);
    const int64_t first_plane =
        box.plane / planes.output * planes.input + deep.first_position;
    const int64_t x = box.first_window * columns.stride - columns.pad_before;
    const int64_t ahead = rows.stride * columns.input * pixel_step;
    int64_t target = sweep_.TargetOf(box.plane * rows.output + box.first_row) +
                     box.first_window * line.out_step + box.first_channel;
    for (int64_t row = box.first_row; row < box.end_row; ++row) {
      const TapRange down = rows.TapsAt(row);
      line.run_count = 0;
      for (int64_t z = 0; z < deep.count; ++z) {
        for (int64_t y = 0; y < down.count; ++y) {
          const float* const pixels =
              find(first_plane + z * planes.dilation,
                   down.first_position + y * rows.dilation);
          const int64_t first =
              ((deep.first_tap + z) * rows.size + down.first_tap + y) *
              columns.size;
          const bool is_new = prefetches && y + rows.stride >= down.count;
          for (int64_t tap = 0; tap < columns.size; tap += run_taps_)
            runs[line.run_count++] = {pixels, x + tap * columns.dilation,
                                      taps[first + tap] * sweep_.channels,
                                      is_new && tap == 0 ? ahead : 0};
        }
      }
      visit(line, target);
      target += line.next_out;
    }
  }

  // The same, for a source that is all there.
  template <typename Visitor>
  void ForEachLine(const Box& box, const float* source,
                   const Visitor& visit) const {
    const auto find = [&](int64_t plane, int64_t row) {
      return source + box.first_channel +
             (plane * sweep_.axes[1].input + row) * sweep_.axes[2].input *
                 sweep_.channels;
    };
    ForEachLine(box, sweep_.channels, /*prefetches=*/true, find, visit);
  }

 private:
  const Sweep& sweep_;
  const int64_t planes_;     // Of results, in the whole batch.
  const int64_t stretches_;  // Of a line.
  int64_t bands_ = 1;        // Of a plane.
  int64_t slices_ = 1;
  int64_t run_taps_ = 1;
};

// Makes the lines of an expansion that a box needs, in order, and keeps the
// last few in this thread's cache.
class LineExpander {
 public:
  LineExpander(const Product<float>& whole, const WindowAxes& axes,
               const Box& box)
      : width_(axes[2].input),
        at_once_(LinesExpandedAtOnce(axes)),
        ring_lines_(LinesInRing(axes)),
        pixel_step_(PaddedToVectors(box.channels)),
        first_(std::max<int64_t>(
            box.first_row * axes[1].stride - axes[1].pad_before, 0)),
        count_(std::min((box.end_row - 1) * axes[1].stride -
                            axes[1].pad_before + axes[1].span(),
                        axes[1].input) -
               first_),
        ring_(ThreadScratch(ScratchSlot::kKernel,
                            ring_lines_ * width_ * pixel_step_)),
        product_(whole) {
    product_.a.data +=
        (box.plane * axes[1].input + first_) * width_ * whole.depth;
    product_.b.data += box.first_channel;
    if (whole.bias != nullptr) product_.bias += box.first_channel;
    product_.packed_b += box.first_channel * whole.depth;
    product_.columns = box.channels;
    product_.out_stride = pixel_step_;
  }

  int64_t pixel_step() const { return pixel_step_; }

  const float* Line(int64_t row) {
    while (made_ <= row - first_) {
      product_.rows = std::min(at_once_, count_ - made_) * width_;
      product_.out = Slot(made_);
      MultiplyTiled(product_);
      product_.a.data += product_.rows * product_.depth;
      made_ += at_once_;
    }
    return Slot(row - first_);
  }

 private:
  float* Slot(int64_t line) const {
    return ring_ + line % ring_lines_ * width_ * pixel_step_;
  }

  const int64_t width_;
  const int64_t at_once_;
  const int64_t ring_lines_;
  const int64_t pixel_step_;
  const int64_t first_;
  const int64_t count_;
  float* const ring_;
  Product<float> product_;  // Of the next lines.
  int64_t made_ = 0;
};

double CyclesOfDepthwise(const Convolution& convolution) {
  const Windows& windows = convolution.windows;
  return CyclesOfTerms(2 * convolution.Terms()) +
         static_cast<double>(windows.batch * windows.channels) *
             static_cast<double>(windows.InputPixels() +
                                 windows.OutputPixels()) /
             4;
}

// The visitor of a box's lines that computes their results.
auto LineFilter(const Box& box, const Tensor& filter, const Epilogue& epilogue,
                Tensor& target, float* totals = nullptr) {
  return [&, totals](const DepthwiseLine& line, int64_t offset) {
    TROUPE_FOR_ISA(FilterLine)
    (line, filter.data<float>() + box.first_channel,
     {target.data<float>() + offset, epilogue.AddendAt(offset),
      epilogue.BiasAt(box.first_channel), epilogue.activation, totals});
  };
}

absl::Status SumFilterGradient(const KernelContext& context,
                               const Convolution& convolution,
                               const ConvolutionTensors& tensors) {
  const double cycles = CyclesOfDepthwise(convolution);
  const int threads = context.device().ThreadsFor(cycles);
  const Sweep sweep = Sweep::Forward(convolution);
  const Boxes boxes(sweep, threads);
  const auto add = [&](int64_t part, float* sums) {
    std::fill_n(sums, tensors.filter.size(), 0.0F);
    for (int64_t number = boxes.count() * part / threads;
         number < boxes.count() * (part + 1) / threads &&
         context.stop().Check().ok();
         ++number) {
      const Box box = boxes[number];
      boxes.ForEachLine(box, tensors.input.data<float>(),
                        [&](const DepthwiseLine& line, int64_t offset) {
                          TROUPE_FOR_ISA(AddToTaps)
                          (line, tensors.output.data<float>() + offset,
                           sums + box.first_channel);
                        });
    }
  };
  return SumOfParts(context, threads, cycles, tensors.filter, add);
}

// Each group has one output channel.
absl::Status ConvolveEachChannel(const KernelContext& context,
                                 const Convolution& convolution,
                                 const ConvolutionTensors& tensors,
                                 const Epilogue& epilogue) {
  if (convolution.pass == ConvolutionPass::kFilterGradient)
    return SumFilterGradient(context, convolution, tensors);
  const CpuDevice& device = context.device();
  const double cycles = CyclesOfDepthwise(convolution);
  const bool is_forward = convolution.pass == ConvolutionPass::kForward;
  const Tensor& source = is_forward ? tensors.input : tensors.output;
  Tensor& target = is_forward ? tensors.output : tensors.input;
  for (const Sweep& sweep : PrepareSweeps(convolution, tensors)) {
    const Boxes boxes(sweep, device.ThreadsFor(cycles));
    device.ForEachTask(boxes.count(), cycles, [&](int64_t number) {
      if (!context.stop().Check().ok()) return;
      const Box box = boxes[number];
      boxes.ForEachLine(box, source.data<float>(),
                        LineFilter(box, tensors.filter, epilogue, target));
    });
  }
  return context.stop().Check();
}

// `totals` has a row for each area, and each image has as many areas.
void AverageAreas(const Tensor& totals, int64_t pixels, Tensor& means) {
  const int64_t channels = totals.dim(1);
  const int64_t areas = totals.size() / means.size();
  const float* area = totals.data<float>();
  for (float* mean = means.data<float>();
       mean < means.data<float>() + means.size(); mean += channels) {
    std::fill_n(mean, channels, 0.0F);
    for (int64_t i = 0; i < areas; ++i, area += channels) {
      for (int64_t c = 0; c < channels; ++c) mean[c] += area[c];
    }
    for (int64_t c = 0; c < channels; ++c)
      mean[c] /= static_cast<float>(pixels);
  }
}

}  // namespace

bool SuitsDepthwise(const Convolution& convolution) {
  const int64_t lanes = LanesOf(ChosenIsa());
  if (convolution.groups == 1) return false;
  if (convolution.GroupInputs() == 1) return convolution.GroupOutputs() < lanes;
  return convolution.GroupInputs() * convolution.GroupOutputs() <= lanes &&
         convolution.windows.axes[2].dilation == 1;
}

absl::Status ConvolveBlock(const KernelContext& context,
                           const Convolution& convolution,
                           const DepthwiseBlock& block) {
  const Windows& windows = convolution.windows;
  Tensor image = block.input;
  Product<float> product;
  Derived for_this_call;
  if (block.expansion != nullptr) {
    const int64_t depth = image.shape().back();
    product = {.rows = windows.batch * windows.InputPixels(),
               .columns = windows.channels,
               .depth = depth,
               .a = {block.input.data<float>(), depth, 1},
               .b = {block.expansion->data<float>(), windows.channels, 1},
               .out_stride = windows.channels,
               .bias = block.after_expansion.bias,
               .activation = block.after_expansion.activation};
    const PackedOperand packed = {
        block.of_expansion != nullptr ? block.of_expansion : &for_this_call};
    TROUPE_RETURN_IF_ERROR(packed.AttachTo(context, product));
  }
  const double terms = static_cast<double>(product.rows * product.columns) *
                       static_cast<double>(product.depth);
  const bool by_lines = terms > 0 && product.packed_b != nullptr &&
                        LinesInRing(windows.axes) * windows.axes[2].input <=
                            kMostExpandedFloats / kMostUnslicedChannels;
  NoteWork(by_lines ? "expanded depthwise" : "depthwise",
           2 * (convolution.Terms() + terms));
  if (block.expansion != nullptr && !by_lines) {
    TROUPE_ASSIGN_OR_RETURN(
        image,
        context.Allocate(DType::kFloat, {product.rows, product.columns}));
    product.out = image.data<float>();
    Multiply(context.device(), product);
  }
  Tensor* const means = block.means;
  const double cycles = CyclesOfDepthwise(convolution) + CyclesOfTerms(terms);
  const Sweep sweep = Sweep::Forward(convolution);
  const Boxes boxes(sweep, context.device().ThreadsFor(cycles),
                    by_lines ? product.depth : 0);
  TROUPE_ASSIGN_OR_RETURN(
      Tensor totals,
      context.Allocate(DType::kFloat, {means != nullptr ? boxes.areas() : 0,
                                       windows.channels}));
  context.device().ForEachTask(boxes.count(), cycles, [&](int64_t number) {
    if (!context.stop().Check().ok()) return;
    const Box box = boxes[number];
    // Apart from the other threads' until the end, as they may share a line.
    float own[kMostUnslicedChannels] = {};
    const auto visit =
        LineFilter(box, block.filter, block.after_filter, block.output,
                   means != nullptr ? own : nullptr);
    if (!by_lines) {
      boxes.ForEachLine(box, image.data<float>(), visit);
    } else {
      LineExpander expander(product, windows.axes, box);
      boxes.ForEachLine(
          box, expander.pixel_step(), /*prefetches=*/false,
          [&](int64_t /*plane*/, int64_t row) { return expander.Line(row); },
          visit);
    }
    if (means != nullptr)
      std::copy_n(own, box.channels,
                  totals.data<float>() + box.area * windows.channels +
                      box.first_channel);
  });
  TROUPE_RETURN_IF_ERROR(context.stop().Check());
  if (means != nullptr) AverageAreas(totals, windows.OutputPixels(), *means);
  return absl::OkStatus();
}

// Other narrow groups become single channels of a wider image. Each of a
// group's inputs is a pixel of its own there, with a copy for each of the
// outputs. The filter is already laid out for that.
absl::Status ConvolveDepthwise(const KernelContext& context,
                               const Convolution& convolution,
                               const ConvolutionTensors& tensors,
                               const Epilogue& epilogue) {
  const int64_t inputs = convolution.GroupInputs();
  const int64_t copies = convolution.GroupOutputs();
  if (inputs == 1 && copies == 1)
    return ConvolveEachChannel(context, convolution, tensors, epilogue);
  Convolution each = convolution;
  each.groups = each.windows.channels = convolution.output_channels;
  WindowAxis& columns = each.windows.axes[2];
  for (int64_t* pixels : {&columns.input, &columns.size, &columns.stride,
                          &columns.pad_before, &columns.pad_after})
    *pixels *= inputs;
  TROUPE_ASSIGN_OR_RETURN(
      Tensor wide,
      context.Allocate(DType::kFloat, {tensors.input.size(), copies}));
  // For each float of a pixel's wide form, its channel.
  std::vector<int32_t> sources(convolution.windows.channels * copies);
  for (int64_t i = 0; i < std::ssize(sources); ++i)
    sources[i] = static_cast<int32_t>(i % each.groups / copies * inputs +
                                      i / each.groups);
  const int64_t channels = convolution.windows.channels;
  const auto for_each_pixel = [&](auto visit) {
    context.device().ParallelFor(
        tensors.input.size() / channels, std::ssize(sources),
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i)
            visit(tensors.input.data<float>() + i * channels,
                  wide.data<float>() + i * std::ssize(sources));
        });
  };
  const bool writes_input = convolution.pass == ConvolutionPass::kInputGradient;
  if (!writes_input)
    for_each_pixel([&](const float* __restrict pixel, float* __restrict to) {
      for (const int32_t source : sources) *to++ = pixel[source];
    });
  TROUPE_RETURN_IF_ERROR(ConvolveEachChannel(
      context, each, {wide, tensors.filter, tensors.output}, epilogue));
  if (writes_input)
    for_each_pixel([&](float* pixel, const float* from) {
      std::fill_n(pixel, channels, 0.0F);
      for (const int32_t source : sources) pixel[source] += *from++;
    });
  return absl::OkStatus();
}

}  // namespace troupe

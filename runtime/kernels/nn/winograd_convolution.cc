#include "runtime/kernels/nn/winograd_convolution.h"

#include <algorithm>
#include <array>

#include "runtime/kernels/nn/simd.h"
#include "runtime/kernels/nn/tiled_product.h"

namespace troupe {
namespace {

using simd::Floats;
using simd::kLanes;
using simd::Load;
using simd::Store;

// A block of 4 x 4 input pixels is transformed to this many points.
constexpr int kPoints = 16;
// Blocks that one thread has in its cache at a time.
constexpr int64_t kChunkBlocks = 9 * kTileHeight;

absl::StatusOr<Tensor> TransformFilter(const KernelContext& context,
                                       const float* filter, int64_t inputs,
                                       int64_t outputs) {
  constexpr float kWeights[4][3] = {
      {1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  TROUPE_ASSIGN_OR_RETURN(
      Tensor packed,
      context.Allocate(DType::kFloat,
                       {kPoints, PanelCount(outputs), inputs, kPanelWidth}));
  TROUPE_ASSIGN_OR_RETURN(Tensor matrix,
                          context.Allocate(DType::kFloat, {inputs, outputs}));
  float* sums = matrix.data<float>();
  const int64_t size = matrix.size();
  for (int point = 0; point < kPoints; ++point) {
    SetZero(matrix);
    for (int tap = 0; tap < 9; ++tap) {
      const float weight =
          kWeights[point / 4][tap / 3] * kWeights[point % 4][tap % 3];
      if (weight == 0) continue;
      for (int64_t i = 0; i < size; ++i)
        sums[i] += weight * filter[tap * size + i];
    }
    PackPanels({sums, outputs, 1}, inputs, outputs,
               packed.data<float>() + point * (packed.size() / kPoints));
  }
  return packed;
}

// A matrix for each point, with a row for each block of a chunk.
struct PointMatrices {
  float* Row(int point, int64_t block) const {
    return data + point * point_stride + block * channels;
  }

  float* data;
  int64_t point_stride;
  int64_t channels;
};

void TransformInputBlock(const Window& block, const float* input,
                         const float* zeros, PointMatrices points,
                         int64_t row) {
  std::array<const float*, kPoints> pixels;
  pixels.fill(zeros);
  block.ForEachTap([&](int64_t tap, int64_t pixel) {
    pixels[tap] = input + block.image_offset + pixel * points.channels;
  });
  const auto transform = [](Floats a, Floats b, Floats c, Floats d) {
    return std::array{a - c, b + c, c - b, b - d};
  };
  for (int64_t c = 0; c < points.channels; c += kLanes) {
    std::array<Floats, 4> rows[4];
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y) {
      rows[y] =
          transform(Load(pixels[4 * y] + c), Load(pixels[4 * y + 1] + c),
                    Load(pixels[4 * y + 2] + c), Load(pixels[4 * y + 3] + c));
    }
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      const std::array column =
          transform(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y)
        Store(column[y], points.Row(4 * y + x, row) + c);
    }
  }
}

void TransformOutputBlock(const Window& block, PointMatrices points,
                          int64_t row, Epilogue epilogue, float* output) {
  // Negative for a pixel beyond the edge of the output.
  std::array<int64_t, 4> offsets = {-1, -1, -1, -1};
  block.ForEachTap([&](int64_t tap, int64_t pixel) {
    offsets[tap] = block.image_offset + pixel * points.channels;
  });
  const auto transform = [](Floats a, Floats b, Floats c, Floats d) {
    return std::array{a + b + c, b - c - d};
  };
  for (int64_t c = 0; c < points.channels; c += kLanes) {
    const auto at = [&](int point) { return Load(points.Row(point, row) + c); };
    std::array<Floats, 2> rows[4];
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y)
      rows[y] =
          transform(at(4 * y), at(4 * y + 1), at(4 * y + 2), at(4 * y + 3));
#pragma GCC unroll 4
    for (int pixel = 0; pixel < 4; ++pixel) {
      if (offsets[pixel] < 0) continue;
      const int x = pixel % 2;
      Floats sum =
          transform(rows[0][x], rows[1][x], rows[2][x], rows[3][x])[pixel / 2];
      if (epilogue.addend != nullptr)
        sum += Load(epilogue.addend + offsets[pixel] + c);
      if (epilogue.bias != nullptr) sum += Load(epilogue.bias + c);
      Store(sum, output + offsets[pixel] + c);
    }
  }
  for (int64_t offset : offsets) {
    if (offset >= 0)
      Activate(epilogue.activation, output + offset, points.channels);
  }
}

}  // namespace

bool WinogradConvolver::Suits(const Convolution& convolution) {
  const Windows& windows = convolution.windows;
  const auto has_many = [](int64_t channels) {
    return channels >= 32 && channels % kLanes == 0;
  };
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1 &&
           axis.output >= 4;
  };
  return convolution.pass == ConvolutionPass::kForward &&
         windows.spatial_rank == 2 && convolution.groups == 1 &&
         has_many(windows.channels) && has_many(convolution.output_channels) &&
         is_plain(windows.axes[1]) && is_plain(windows.axes[2]) &&
         !OneDnnHasWiderRegisters();
}

absl::Status WinogradConvolver::Run(const KernelContext& context,
                                    const Convolution& convolution,
                                    const ConvolutionTensors& tensors,
                                    const Epilogue& epilogue) {
  const int64_t inputs = convolution.windows.channels;
  const int64_t outputs = convolution.output_channels;
  if (!filters_.has_value()) {
    TROUPE_ASSIGN_OR_RETURN(
        filters_, TransformFilter(context, tensors.filter.data<float>(), inputs,
                                  outputs));
  }
  Windows input_blocks = convolution.windows;
  Windows output_blocks{input_blocks.batch, outputs, 2};
  for (int axis : {1, 2}) {
    const WindowAxis& given = convolution.windows.axes[axis];
    const int64_t blocks = (given.output + 1) / 2;
    input_blocks.axes[axis] = {.input = given.input,
                               .output = blocks,
                               .size = 4,
                               .stride = 2,
                               .pad_before = given.pad_before};
    output_blocks.axes[axis] = {
        .input = given.output, .output = blocks, .size = 2, .stride = 2};
  }
  const Device& device = context.device();
  const int64_t chunk =
      std::min(input_blocks.count(), kChunkBlocks * device.threads());
  // The extra cache line keeps the points' rows out of each other's cache sets.
  const int64_t point_stride = chunk * (inputs + outputs) + 16;
  TROUPE_ASSIGN_OR_RETURN(
      Tensor scratch,
      context.Allocate(DType::kFloat, {kPoints * point_stride + inputs}));
  const PointMatrices factors{scratch.data<float>(), point_stride, inputs};
  const PointMatrices products{factors.data + chunk * inputs, point_stride,
                               outputs};
  float* zeros = factors.data + kPoints * point_stride;
  std::fill_n(zeros, inputs, 0.0F);

  for (int64_t first = 0; first < input_blocks.count(); first += chunk) {
    if (first > 0) TROUPE_RETURN_IF_ERROR(context.stop().Check());
    const int64_t count = std::min(chunk, input_blocks.count() - first);
    const auto each_block = [&](const Windows& blocks,
                                absl::FunctionRef<void(const Window&)> visit) {
      device.ParallelFor(count, kPoints * blocks.channels,
                         [&](int64_t begin, int64_t end) {
                           blocks.ForEach(first + begin, first + end, visit);
                         });
    };
    each_block(input_blocks, [&](const Window& block) {
      TransformInputBlock(block, tensors.input.data<float>(), zeros, factors,
                          block.index - first);
    });
    device.ParallelFor(
        kPoints, count * inputs * outputs / 16,
        [&](int64_t begin, int64_t end) {
          for (int point = static_cast<int>(begin); point < end; ++point) {
            MultiplyTiled({.rows = count,
                           .columns = outputs,
                           .depth = inputs,
                           .a = {factors.Row(point, 0), inputs, 1},
                           .out = products.Row(point, 0),
                           .out_stride = outputs,
                           .packed_b = filters_.data<float>() +
                                       point * (filters_.size() / kPoints)});
          }
        });
    each_block(output_blocks, [&](const Window& block) {
      TransformOutputBlock(block, products, block.index - first, epilogue,
                           tensors.output.data<float>());
    });
  }
  return absl::OkStatus();
}

}  // namespace troupe

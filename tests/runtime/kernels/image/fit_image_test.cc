#include "runtime/kernels/image/fit_image.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "runtime/io/image/image.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

// The sum of all pixels, each weighted by its nearness to a resized pixel.
double BilinearSample(const Tensor& image, const Shape& batch, int64_t y,
                      int64_t x, int64_t channel) {
  const auto weight = [&](int axis, int64_t resized, int64_t source) {
    const auto size = static_cast<double>(image.dim(axis));
    const double centre = (resized + 0.5) * size / batch[axis + 1] - 0.5;
    return std::max(0.0,
                    1 - std::abs(std::clamp(centre, 0.0, size - 1) - source));
  };
  double sum = 0;
  const uint8_t* pixel = image.data<uint8_t>() + channel;
  for (int64_t row = 0; row < image.dim(0); ++row) {
    for (int64_t column = 0; column < image.dim(1); ++column) {
      sum += weight(0, y, row) * weight(1, x, column) * *pixel;
      pixel += image.dim(2);
    }
  }
  return sum;
}

TEST(FitImage, StretchesBilinearlyIntoOneRow) {
  Allocator allocator;
  std::mt19937 random(1);
  const auto side = [&] { return static_cast<int64_t>(1 + random() % 9); };
  for (int round = 0; round < 150; ++round) {
    const int64_t channels = std::array{1, 3, 4}[round % 3];
    Tensor image =
        Tensor::Allocate(DType::kUint8, {side(), side(), channels}).value();
    for (uint8_t& value : image.flat<uint8_t>()) value = random();
    const Shape shape = {3, side(), side(), channels};
    Tensor batch = Tensor::Allocate(DType::kFloat, shape).value();
    std::ranges::fill(batch.flat<float>(), -1);
    ASSERT_OK(
        FitImage(EncodePng(image, 1, INT32_MAX).value(), batch, 1, allocator));
    const int64_t length = batch.size() / 3;
    for (int64_t i = 0; i < batch.size(); ++i) {
      const int64_t pixel = i % length / channels;
      ASSERT_NEAR(batch.data<float>()[i],
                  i / length != 1
                      ? -1
                      : BilinearSample(image, shape, pixel / shape[2],
                                       pixel % shape[2], i % channels),
                  1e-3)
          << round;
    }
  }
}

TEST(FitImage, CastsToTheBatchsType) {
  Allocator allocator;
  const std::string file =
      EncodePng(Tensor::FromValues<uint8_t>({1, 2, 1}, {0, 255}).value(), 1,
                INT32_MAX)
          .value();
  Tensor batch = Tensor::Allocate(DType::kUint8, {1, 1, 4, 1}).value();
  ASSERT_OK(FitImage(file, batch, 0, allocator));
  EXPECT_THAT(batch.flat<uint8_t>(), testing::ElementsAre(0, 63, 191, 255));
  batch = Tensor::Allocate(DType::kFloat, {1, 1, 2, 3}).value();
  ASSERT_OK(FitImage(file, batch, 0, allocator));
  EXPECT_THAT(batch.flat<float>(),
              testing::ElementsAre(0, 0, 0, 255, 255, 255));
  batch = Tensor::Allocate(DType::kFloat, {1, 1, 2, 2}).value();
  EXPECT_TRUE(FailsWith(FitImage(file, batch, 0, allocator),
                        absl::StatusCode::kInvalidArgument, "channels"));
}

}  // namespace
}  // namespace troupe

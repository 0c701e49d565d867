#include "runtime/kernels/product/matrix_product.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "runtime/device/kernel_registry.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

// Small whole numbers make every order of the sums exact.
TEST(MatrixProducts, AreExactForAnySizesStridesAndThreads) {
  const KernelRegistry kernels;
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto size = [&](int axis) -> int64_t {
      if (seed % 5 == 0) return 1 + random() % 9;
      return 1 + random() % (seed % 3 == axis    ? 1100
                             : random() % 2 == 0 ? 3
                                                 : 140);
    };
    const auto filled = [&](int64_t count) {
      std::vector<float> values(count);
      for (float& value : values) value = static_cast<float>(random() % 7) - 3;
      return values;
    };
    const auto view = [&](std::vector<float>& values, int64_t rows,
                          int64_t columns) {
      const bool is_turned = random() % 2 == 0;
      if (is_turned) std::swap(rows, columns);
      const auto stride = static_cast<int64_t>(columns + random() % 2 * 5);
      values = filled((rows - 1) * stride + columns);
      const MatrixView<float> stored = {values.data(), stride, 1};
      return is_turned ? stored.Transposed() : stored;
    };
    Product<float> product = {
        .rows = size(0), .columns = size(1), .depth = size(2)};
    std::vector<float> a;
    std::vector<float> b;
    product.a = view(a, product.rows, product.depth);
    product.b = view(b, product.depth, product.columns);
    product.out_stride = product.columns + seed % 2;
    std::vector<float> out = filled(product.rows * product.out_stride);
    const std::vector<float> bias = filled(product.columns);
    product.out = out.data();
    const bool has_epilogue = random() % 2 == 0;
    if (has_epilogue) {
      product.addend = out.data();
      product.bias = bias.data();
      product.activation = Activation::kRelu;
    }
    std::vector<float> expected = out;
    for (int64_t i = 0; i < product.rows; ++i) {
      for (int64_t j = 0; j < product.columns; ++j) {
        float sum = 0;
        for (int64_t k = 0; k < product.depth; ++k)
          sum +=
              product.a.data[i * product.a.row_stride +
                             k * product.a.column_stride] *
              product.b
                  .data[k * product.b.row_stride + j * product.b.column_stride];
        float& result = expected[i * product.out_stride + j];
        result = has_epilogue ? std::max(sum + result + bias[j], 0.0F) : sum;
      }
    }
    CpuDevice device(kernels, {.threads = 1 + static_cast<int>(random() % 5)});
    const StopSignal stop;
    Derived derived;
    ASSERT_EQ(PackedOperand{random() % 2 == 0 ? &derived : nullptr}.AttachTo(
                  KernelContext({}, {}, nullptr, device, stop), product),
              absl::OkStatus());
    Multiply(device, product);
    ASSERT_TRUE(out == expected);
  }
}

TEST(MatrixProducts, OfBfloat16AreThoseOfTheSameFloats) {
  if (!HasBfloat16Products())
    GTEST_SKIP() << "the processor has no such products";
  const KernelRegistry kernels;
  CpuDevice device(kernels, {.threads = 2});
  const StopSignal stop;
  const KernelContext context({}, {}, nullptr, device, stop);
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto size = [&]() -> int64_t {
      return random() % (random() % 2 == 0 ? 4 : 150);
    };
    const auto operand = [&](int64_t rows, int64_t columns, bool is_turned) {
      Shape shape = {1 + seed % 2, rows, columns};
      if (is_turned) std::swap(shape[1], shape[2]);
      Tensor wide = Tensor::Allocate(DType::kFloat, shape).value();
      for (float& value : wide.flat<float>())
        value = static_cast<float>(random() % 7) - 3;
      Tensor narrow = Tensor::Allocate(DType::kBfloat16, shape).value();
      EXPECT_EQ(ConvertElements(wide, narrow), absl::OkStatus());
      return std::pair(wide, narrow);
    };
    const int64_t depth = size();
    const bool turns_a = random() % 2 == 0;
    const bool turns_b = random() % 2 == 0;
    const auto [a, narrow_a] = operand(size(), depth, turns_a);
    const auto [b, narrow_b] = operand(depth, size(), turns_b);
    const auto multiply = [&](const Tensor& left, const Tensor& right) {
      const MatrixStacks stacks = {left, right, turns_a, turns_b};
      Tensor out =
          Tensor::Allocate(DType::kFloat, stacks.ProductShape().value())
              .value();
      Derived derived;
      EXPECT_EQ(stacks.MultiplyInto(context, out, {},
                                    {seed % 4 < 2 ? &derived : nullptr}),
                absl::OkStatus());
      return std::vector(out.flat<float>().begin(), out.flat<float>().end());
    };
    ASSERT_TRUE(multiply(narrow_a, narrow_b) == multiply(a, b));
  }
}

}  // namespace
}  // namespace troupe

#include "runtime/kernels/product/matrix_product.h"

#include <algorithm>
#include <complex>
#include <type_traits>

#include "runtime/device/work_note.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/product/bfloat16_pairs.h"
#include "runtime/kernels/product/packed_product.h"
#include "runtime/kernels/product/tiled_product.h"

namespace troupe {
namespace {

// Unsigned types stand for the signed ones, so that overflow wraps.
template <typename T>
struct Arithmetic : std::type_identity<T> {};
template <std::signed_integral T>
struct Arithmetic<T> : std::make_unsigned<T> {};

using ProductTypes = TypeList<float, double, int32_t, int64_t,
                              std::complex<float>, std::complex<double>>;

template <typename T>
double TermsOf(const Product<T>& product) {
  return static_cast<double>(product.rows) *
         static_cast<double>(product.columns) *
         static_cast<double>(product.depth);
}

template <typename T>
double CyclesOf(const Product<T>& product) {
  if (!std::is_same_v<T, float>) return TermsOf(product) / 2;
  // With few rows, fetching the right operand is what takes the time.
  return CyclesOfTerms(TermsOf(product)) +
         static_cast<double>(product.columns + product.rows) *
             static_cast<double>(product.depth) / 16 +
         static_cast<double>(product.rows * product.columns) / 8;
}

template <typename T>
void NoteProducts(const Product<T>& product, int64_t count) {
  NoteWork(std::is_integral_v<T>         ? "plain loops"
           : !std::is_same_v<T, float>   ? "packed panels"
           : product.holds_pairs         ? "tiles of bfloat16"
           : product.packed_b != nullptr ? "tiles, packed weights"
                                         : "tiles",
           (product.holds_pairs ? 4 : 2) * TermsOf(product) *
               static_cast<double>(count));
}

// Sets a row of the result to its addend and bias.
template <typename T>
T* StartRow(const Product<T>& product, int64_t row) {
  T* out = product.out + row * product.out_stride;
  if (product.addend == nullptr) {
    std::fill_n(out, product.columns, T{});
  } else if (product.addend != product.out) {
    std::copy_n(product.addend + row * product.out_stride, product.columns,
                out);
  }
  if (product.bias != nullptr) {
    for (int64_t j = 0; j < product.columns; ++j) out[j] += product.bias[j];
  }
  return out;
}

template <typename T>
void MultiplyOnThisThread(const Product<T>& product) {
  const MatrixView<T> b = product.b;
  // Packing a few rows of doubles would cost more than it saves.
  if constexpr (!std::is_integral_v<T>) {
    if (!std::is_floating_point_v<T> || product.rows > 3) {
      const MatrixView<T> a = product.a;
      for (int64_t row = 0; row < product.rows; ++row) StartRow(product, row);
      return AddPackedProduct<T>(product.rows, product.columns, product.depth,
                                 {a.data, a.row_stride, a.column_stride},
                                 {b.data, b.row_stride, b.column_stride},
                                 /*subtract=*/false, product.out,
                                 product.out_stride);
    }
  }
  for (int64_t row = 0; row < product.rows; ++row) {
    T* out = StartRow(product, row);
    for (int64_t k = 0; k < product.depth; ++k) {
      const T left =
          product.a
              .data[row * product.a.row_stride + k * product.a.column_stride];
      const T* right = b.data + k * b.row_stride;
      if (std::is_floating_point_v<T> && b.column_stride == 1) {
        for (int64_t j = 0; j < product.columns; ++j) out[j] += left * right[j];
      } else {
        for (int64_t j = 0; j < product.columns; ++j)
          out[j] += left * right[j * b.column_stride];
      }
    }
  }
}

void MultiplyOnThisThread(const Product<float>& product) {
  if (product.depth > 0) return MultiplyTiled(product);
  for (int64_t row = 0; row < product.rows; ++row) TROUPE_FOR_ISA(Activate)
  (product.activation, StartRow(product, row), product.columns);
}

template <typename T>
void MultiplyInParts(const CpuDevice& device, const Product<T>& product,
                     double cycles) {
  // Bands that are tall enough to pay for their packing even out the threads.
  constexpr int64_t kTallBand = 64 * kTileHeight;
  constexpr int64_t kNarrowCut = 64;
  Grid grid =
      Grid::For(product.rows, product.columns, device.ThreadsFor(cycles));
  grid.bands *=
      std::clamp<int64_t>(product.rows / grid.bands / kTallBand, 1, 16);
  // So do narrow cuts, unless each would have to turn the left operand.
  if (grid.cells() == grid.cuts && product.a.column_stride == 1)
    grid.cuts *=
        std::clamp<int64_t>(product.columns / grid.cuts / kNarrowCut, 1, 8);
  device.ForEachTask(grid.cells(), cycles, [&](int64_t cell) {
    const int64_t band = cell / grid.cuts;
    const int64_t cut = cell % grid.cuts;
    Product<T> part = product.From(grid.FirstRow(band), grid.FirstColumn(cut));
    part.rows = grid.FirstRow(band + 1) - grid.FirstRow(band);
    part.columns = grid.FirstColumn(cut + 1) - grid.FirstColumn(cut);
    MultiplyOnThisThread(part);
  });
}

template <typename T>
MatrixView<T> ViewOf(const Tensor& stack, bool transpose) {
  const MatrixView<T> stored{stack.data<T>(), stack.shape().back(), 1};
  return transpose ? stored.Transposed() : stored;
}

absl::Span<const int64_t> BatchShape(const Tensor& stack) {
  return {stack.shape().data(), stack.shape().size() - 2};
}

// Which matrix of `stack` goes into matrix number `index` of `out`.
int64_t SourceMatrix(const Tensor& stack, const Tensor& out, int64_t index) {
  int64_t source = 0;
  int64_t stride = 1;
  for (int back = 3; back <= stack.rank(); ++back) {
    const int64_t size = stack.dim(stack.rank() - back);
    const int64_t out_size = out.dim(out.rank() - back);
    if (size != 1) source += index % out_size * stride;
    index /= out_size;
    stride *= size;
  }
  return source;
}

template <typename T>
void MultiplyPairs(const CpuDevice& device, const MatrixStacks& stacks,
                   const Tensor& out, const Product<T>& first) {
  const int64_t out_size = first.rows * first.columns;
  const int64_t pairs = out.size() / out_size;
  const bool same_batches = BatchShape(stacks.a) == BatchShape(stacks.b);
  const auto pair = [&](int64_t i) {
    Product<T> product = first;
    product.a.data += (same_batches ? i : SourceMatrix(stacks.a, out, i)) *
                      first.rows * first.depth;
    product.b.data += (same_batches ? i : SourceMatrix(stacks.b, out, i)) *
                      first.depth * first.columns;
    product.out += i * out_size;
    if (product.addend != nullptr) product.addend += i * out_size;
    return product;
  };
  NoteProducts(first, pairs);
  if (pairs < device.threads()) {
    for (int64_t i = 0; i < pairs; ++i) Multiply(device, pair(i));
    return;
  }
  device.ParallelFor(pairs, static_cast<int64_t>(CyclesOf(first)) + 100,
                     [&](int64_t begin, int64_t end) {
                       for (int64_t i = begin; i < end; ++i)
                         MultiplyOnThisThread(pair(i));
                     });
}

}  // namespace

template <typename T>
void Multiply(const CpuDevice& device, const Product<T>& product) {
  if (product.rows == 0 || product.columns == 0) return;
  NoteProducts(product, 1);
  const double cycles = CyclesOf(product);
  if (device.ThreadsFor(cycles) == 1) return MultiplyOnThisThread(product);
  MultiplyInParts(device, product, cycles);
}
template void Multiply(const CpuDevice&, const Product<float>&);
template void Multiply(const CpuDevice&, const Product<double>&);

absl::Status PackedOperand::AttachTo(const KernelContext& context,
                                     Product<float>& product) const {
  if (derived == nullptr || product.columns == 1 || product.depth == 0)
    return absl::OkStatus();
  const auto pack = [&]() -> absl::StatusOr<Tensor> {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor panels,
        context.Allocate(DType::kFloat,
                         {PaddedToVectors(product.columns), product.depth}));
    PackPanels(product.b, 0, product.depth, product.depth, product.columns,
               panels.data<float>());
    return panels;
  };
  TROUPE_ASSIGN_OR_RETURN(const Tensor* panels,
                          derived->Get("panels",
                                       {arrangement, product.depth,
                                        product.columns, product.holds_pairs},
                                       pack));
  product.packed_b = panels->data<float>();
  return absl::OkStatus();
}

absl::StatusOr<Shape> MatrixStacks::ProductShape() const {
  if (a.rank() < 2 || b.rank() < 2 ||
      a.dim(a.rank() - (transpose_a ? 2 : 1)) !=
          b.dim(b.rank() - (transpose_b ? 1 : 2))) {
    return InvalidArgument("cannot multiply matrices of shapes ", a.shape(),
                           transpose_a ? " (transposed)" : "", " and ",
                           b.shape(), transpose_b ? " (transposed)" : "");
  }
  Shape shape;
  if (a.rank() > 2 || b.rank() > 2) {
    TROUPE_ASSIGN_OR_RETURN(shape,
                            BroadcastShapes(BatchShape(a), BatchShape(b)));
  }
  shape.push_back(a.dim(a.rank() - (transpose_a ? 1 : 2)));
  shape.push_back(b.dim(b.rank() - (transpose_b ? 2 : 1)));
  return shape;
}

absl::Status MatrixStacks::MultiplyInto(const KernelContext& context,
                                        Tensor& out, const Epilogue& epilogue,
                                        PackedOperand packed) const {
  if (a.dtype() == DType::kBfloat16 && out.dtype() == DType::kFloat) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor left,
                            PairTerms(context, a, !transpose_a));
    TROUPE_ASSIGN_OR_RETURN(const Tensor right,
                            PairTerms(context, b, transpose_b, packed.derived));
    return MatrixStacks{left, right, transpose_a, transpose_b, true}
        .MultiplyInto(context, out, epilogue, packed);
  }
  return Dispatch(ProductTypes(), out.dtype(), [&]<typename Element>() {
    using T = typename Arithmetic<Element>::type;
    if (out.size() == 0) return absl::OkStatus();
    const int64_t columns = out.shape().back();
    Product<T> product{.rows = out.dim(out.rank() - 2),
                       .columns = columns,
                       .depth = a.dim(a.rank() - (transpose_a ? 2 : 1)),
                       .a = ViewOf<T>(a, transpose_a),
                       .b = ViewOf<T>(b, transpose_b),
                       .out = out.data<T>(),
                       .out_stride = columns};
    const bool shares_b = b.size() == product.depth * columns;
    // Then the left matrices, one under another, are a single operand.
    if (out.rank() > 2 && shares_b && !transpose_a)
      product.rows = out.size() / columns;
    if constexpr (std::is_same_v<T, float>) {
      product.holds_pairs = hold_pairs;
      product.addend = epilogue.addend;
      product.bias = epilogue.bias;
      product.activation = epilogue.activation;
      if (shares_b) TROUPE_RETURN_IF_ERROR(packed.AttachTo(context, product));
    }
    if (product.rows * columns == out.size()) {
      Multiply(context.device(), product);
    } else {
      MultiplyPairs(context.device(), *this, out, product);
    }
    return absl::OkStatus();
  });
}

}  // namespace troupe

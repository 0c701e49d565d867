#include "runtime/kernels/product/tiled_product.h"

#include <algorithm>
#include <limits>

namespace troupe {
namespace {

// With AVX2 a panel of this depth stays in the first-level cache. AVX-512's
// comes from the second, beside a block of the left operand.
int64_t BlockDepth(Isa isa) { return isa == Isa::kAvx512 ? 512 : 256; }
int64_t BlockFloats(Isa isa) { return (isa == Isa::kAvx512 ? 96 : 60) << 10; }
constexpr int64_t kShallowBlock = 256;
constexpr int64_t kMostBlockRows = 80 * kTileHeight;
// With all of the right operand in the cache, the result is best written in
// order.
constexpr int64_t kRowsInOrder = 8 * kTileHeight;

// Some of the terms: whole runs, or a part of one.
struct Terms {
  int64_t count() const { return runs * run_depth; }

  int64_t first = 0;
  int64_t first_run = 0;
  int64_t runs = 1;
  int64_t run_depth = 0;
};

class BlockedProduct {
 public:
  BlockedProduct(const Product<float>& product, const Gather& gather)
      : product_(product),
        gather_(gather),
        isa_(ChosenIsa()),
        panel_width_(PanelWidthOf(isa_)),
        run_depth_(gather.runs == 1 ? product.depth
                                    : product.depth / gather.runs) {}

  void Run() const {
    const Terms first = TermsFrom(0);
    const int64_t height = BlockHeight(first.count());
    for (int64_t row = 0; row < product_.rows; row += height) {
      const int64_t rows = std::min(height, product_.rows - row);
      for (Terms terms = first;;) {
        MultiplyBlock(row, rows, terms);
        if (terms.first + terms.count() == product_.depth) break;
        terms = TermsFrom(terms.first + terms.count());
      }
    }
  }

 private:
  // Blocks are about equal, so that none is shallow.
  Terms TermsFrom(int64_t first) const {
    // A right operand that must be copied is copied for each block of rows, and
    // shallower blocks can be taller.
    const bool copies_often =
        product_.packed_b == nullptr && !HasCloseTerms() &&
        product_.rows * BlockDepth(isa_) > BlockFloats(isa_);
    const int64_t most = copies_often ? kShallowBlock : BlockDepth(isa_);
    if (product_.depth <= most) return {0, 0, gather_.runs, run_depth_};
    const int64_t run = first / run_depth_;
    if (run_depth_ <= most) {
      const int64_t left = gather_.runs - run;
      return {first, run, CountParts(left, CountParts(left, most / run_depth_)),
              run_depth_};
    }
    const int64_t left = (run + 1) * run_depth_ - first;
    const int64_t share = CountParts(left, CountParts(left, most));
    return {first, run, 1, std::min(left, RoundUp(share, 16))};
  }

  int64_t BlockHeight(int64_t depth) const {
    if (product_.rows <= kRowsInOrder) return product_.rows;
    if ((product_.packed_b != nullptr || HasCloseTerms()) && !TurnsLeft() &&
        product_.depth * product_.columns <= BlockFloats(isa_) / 2)
      return kRowsInOrder;
    const int64_t most = std::min(BlockFloats(isa_) / depth, kMostBlockRows);
    return RoundUp(CountParts(product_.rows, CountParts(product_.rows, most)),
                   kTileHeight);
  }

  // Whether the right operand is as good as a panel.
  bool HasCloseTerms() const {
    return product_.b.column_stride == 1 &&
           product_.b.row_stride <= std::max<int64_t>(panel_width_, 64) &&
           product_.columns % LanesOf(isa_) == 0;
  }

  // A copy pays only if several panels read it, and its terms would crowd the
  // cache as they lie.
  bool TurnsLeft() const {
    return product_.depth > 64 && product_.a.column_stride > 16 &&
           gather_.a_rows == nullptr && gather_.a_runs == nullptr &&
           product_.a.row_stride == 1 && product_.columns > 64 &&
           product_.rows > 1;
  }

  void TakeLeft(int64_t first_row, const Terms& terms, Strip& strip) const {
    const MatrixView<float>& a = product_.a;
    strip.a =
        a.data + (terms.first - terms.first_run * run_depth_) * a.column_stride;
    strip.a_stride = a.row_stride;
    strip.a_step = a.column_stride;
    if (gather_.a_runs != nullptr)
      strip.gather = {.a_runs = gather_.a_runs + terms.first_run,
                      .runs = terms.runs};
    if (gather_.a_rows != nullptr) {
      strip.gather.a_rows = gather_.a_rows + first_row;
    } else {
      strip.a += first_row * a.row_stride;
    }
    if (product_.gate.factors != nullptr)
      return PassGate(first_row, terms, strip);
    if (!TurnsLeft()) return;
    // An odd number of cache lines spreads the rows over the cache's sets.
    strip.a_stride = RoundUp(terms.count(), 16) | 16;
    strip.a_step = 1;
    float* const turned =
        ThreadScratch(ScratchSlot::kProductLeft, strip.rows * strip.a_stride);
    TROUPE_FOR_ISA(CopyBlock)
    (strip.a, 1, a.column_stride, strip.rows, terms.count(), turned,
     strip.a_stride);
    strip.a = turned;
  }

  void PassGate(int64_t first_row, const Terms& terms, Strip& strip) const {
    const Gate& gate = product_.gate;
    const int64_t stride = RoundUp(terms.count(), 16) | 16;
    float* const scaled =
        ThreadScratch(ScratchSlot::kProductLeft, strip.rows * stride);
    for (int64_t row = 0, rows = 0; row < strip.rows; row += rows) {
      const int64_t place = gate.first_row + first_row + row;
      rows = std::min(strip.rows - row, gate.rows - place % gate.rows);
      TROUPE_FOR_ISA(ScaleRows)
      (strip.a + row * strip.a_stride, strip.a_stride, rows, terms.count(),
       gate.factors + place / gate.rows * product_.depth + terms.first,
       scaled + row * stride, stride);
    }
    strip.a = scaled;
    strip.a_stride = stride;
  }

  // Also decides how many columns the strip has.
  void TakeRight(int64_t column, const Terms& terms, Strip& strip) const {
    const MatrixView<float>& b = product_.b;
    const int64_t left = product_.columns - column;
    const int64_t wide = PanelsAtOnce(isa_, strip.rows) * panel_width_;
    strip.columns = left >= wide ? wide : std::min(left, panel_width_);
    strip.b_step = PaddedToVectors(std::min(left, panel_width_));
    if (const float* const packed = product_.packed_b) {
      strip.panel_stride = product_.depth * panel_width_;
      strip.b = packed + column * product_.depth + terms.first * strip.b_step;
      if (strip.columns > panel_width_) {
        strip.next_b = nullptr;
      } else if (left > panel_width_) {
        strip.next_b = strip.b + strip.panel_stride;
      } else if (const int64_t next = terms.first + terms.count();
                 next < product_.depth) {
        strip.next_b = packed + next * panel_width_;
      } else {
        strip.next_b = strip.b + terms.count() * strip.b_step;
      }
      return;
    }
    const float* const corner =
        b.data + terms.first * b.row_stride + column * b.column_stride;
    // Copying a panel pays only if several tiles read it.
    if (b.column_stride == 1 && strip.columns % LanesOf(isa_) == 0 &&
        (strip.rows <= kTileHeight || HasCloseTerms())) {
      strip.b = corner;
      strip.b_step = b.row_stride;
      strip.panel_stride = panel_width_;
      return;
    }
    strip.columns = std::min(left, panel_width_);
    float* const panel =
        ThreadScratch(ScratchSlot::kProductRight, terms.count() * strip.b_step);
    TROUPE_FOR_ISA(CopyBlock)
    (corner, b.row_stride, b.column_stride, terms.count(), strip.columns, panel,
     strip.b_step);
    strip.b = panel;
  }

  // The next terms of a left operand that must be turned.
  Upcoming LeftAfter(int64_t first_row, int64_t rows,
                     const Terms& terms) const {
    const MatrixView<float>& a = product_.a;
    const int64_t next = terms.first + terms.count();
    if (!TurnsLeft() || next == product_.depth) return {};
    return {a.data + first_row + next * a.column_stride, terms.count(), rows,
            a.column_stride};
  }

  // The next part of a right operand that is not packed.
  Upcoming PanelAfter(int64_t column, const Terms& terms) const {
    const MatrixView<float>& b = product_.b;
    int64_t first = terms.first;
    if (column == product_.columns) {
      column = 0;
      first += terms.count();
    }
    if (product_.packed_b != nullptr || first == product_.depth ||
        product_.upcoming != nullptr)
      return {};
    return Upcoming::Of(
        {b.data + first * b.row_stride + column * b.column_stride, b.row_stride,
         b.column_stride},
        terms.count(), std::min(panel_width_, product_.columns - column));
  }

  // Adds the terms to `rows` rows of the result.
  void MultiplyBlock(int64_t first_row, int64_t rows,
                     const Terms& terms) const {
    const bool is_last = terms.first + terms.count() == product_.depth;
    Strip strip = {
        .rows = rows,
        .run_depth = terms.run_depth,
        .holds_pairs = product_.holds_pairs,
        .out_stride = product_.out_stride,
        .activation = is_last ? product_.activation : Activation::kNone};
    TakeLeft(first_row, terms, strip);
    strip.is_from_afar = product_.rows > 4 * kRowsInOrder &&
                         gather_.a_rows == nullptr && strip.a_step == 1 &&
                         strip.a_stride == terms.count() &&
                         product_.gate.factors == nullptr;
    int64_t offset = 0;
    if (gather_.out_rows != nullptr) {
      strip.gather.out_rows = gather_.out_rows + first_row;
    } else {
      offset = first_row * product_.out_stride;
    }
    Upcoming next_left = LeftAfter(first_row, rows, terms);
    const float* const addend =
        terms.first == 0 ? product_.addend : product_.out;
    for (int64_t column = 0; column < product_.columns;
         column += strip.columns) {
      TakeRight(column, terms, strip);
      Upcoming next_panel = PanelAfter(column + strip.columns, terms);
      next_panel.then =
          product_.upcoming != nullptr ? product_.upcoming : &next_left;
      strip.upcoming = &next_panel;
      strip.is_first_panel = column == 0;
      strip.out = product_.out + offset + column;
      if (addend != nullptr) strip.addend = addend + offset + column;
      if (is_last && product_.bias != nullptr)
        strip.bias = product_.bias + column;
      TROUPE_FOR_ISA(MultiplyStrip)(strip);
    }
  }

  const Product<float>& product_;
  const Gather& gather_;
  const Isa isa_;
  const int64_t panel_width_;
  const int64_t run_depth_;
};

bool HasPlainOperands(const Product<float>& product, const Gather& gather) {
  return product.packed_b == nullptr && !product.holds_pairs &&
         product.gate.factors == nullptr && gather.a_rows == nullptr &&
         gather.a_runs == nullptr && gather.out_rows == nullptr;
}

bool IsTiny(const Product<float>& product) {
  return product.depth <= kMostTinyDepth &&
         product.rows * product.depth <= 64 &&
         product.columns <= LanesOf(ChosenIsa());
}

// A matrix times a vector would fill one lane of a tile, or be all packing.
bool SuitsDots(const Product<float>& product) {
  return (product.columns == 1 || product.rows == 1) &&
         product.a.column_stride == 1 && product.b.row_stride == 1;
}

void MultiplyByDots(const Product<float>& product) {
  const auto dot = TROUPE_FOR_ISA(Dot);
  for (int64_t row = 0; row < product.rows; ++row) {
    float* const out = product.out + row * product.out_stride;
    for (int64_t column = 0; column < product.columns; ++column) {
      float sum =
          dot(product.a.data + row * product.a.row_stride,
              product.b.data + column * product.b.column_stride, product.depth);
      if (product.addend != nullptr)
        sum += product.addend[row * product.out_stride + column];
      if (product.bias != nullptr) sum += product.bias[column];
      out[column] = sum;
    }
    if (product.activation != Activation::kNone)
      TROUPE_FOR_ISA(Activate)(product.activation, out, product.columns);
  }
}

}  // namespace

void PackPanels(MatrixView<float> b, int64_t first_term, int64_t terms,
                int64_t depth, int64_t columns, float* packed) {
  for (int64_t column = 0; column < columns; column += PanelWidth()) {
    const int64_t width = std::min(PanelWidth(), columns - column);
    const int64_t step = PaddedToVectors(width);
    TROUPE_FOR_ISA(CopyBlock)
    (b.data + column * b.column_stride, b.row_stride, b.column_stride, terms,
     width, packed + column * depth + first_term * step, step);
  }
}

void MultiplyTiled(const Product<float>& product, const Gather& gather) {
  if (HasPlainOperands(product, gather)) {
    if (SuitsDots(product)) return MultiplyByDots(product);
    if (IsTiny(product)) return TROUPE_FOR_ISA(MultiplyTiny)(product);
  }
  BlockedProduct(product, gather).Run();
}

Grid Grid::For(int64_t rows, int64_t columns, int threads) {
  // What it takes to bring a float from beyond the core's own caches.
  constexpr double kFetchCycles = 0.4;
  const int64_t panels = CountParts(columns, PanelWidth());
  Grid best = {rows, columns};
  double least = std::numeric_limits<double>::infinity();
  for (int64_t cuts = 1; cuts <= std::min<int64_t>(threads, panels); ++cuts) {
    const int64_t bands = std::min(threads / cuts, rows);
    const auto height = static_cast<double>(CountParts(rows, bands));
    const auto width = static_cast<double>(
        std::min(columns, CountParts(panels, cuts) * PanelWidth()));
    const double cycles =
        CyclesOfTerms(height * width) + (height + width) * kFetchCycles;
    if (cycles >= least) continue;
    least = cycles;
    best = {rows, columns, bands, cuts};
  }
  return best;
}

int64_t Grid::FirstColumn(int64_t cut) const {
  const int64_t panels = CountParts(columns, PanelWidth());
  return std::min(columns, panels * cut / cuts * PanelWidth());
}

}  // namespace troupe

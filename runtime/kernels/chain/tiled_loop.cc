#include "runtime/kernels/chain/tiled_loop.h"

#include <algorithm>
#include <array>
#include <utility>

namespace troupe::chain {
namespace {

// In floats. A dozen tiles fit in the first-level cache.
constexpr int64_t kTileSize = 512;
constexpr int64_t kSmallestTask = 4096;
constexpr int64_t kLargestTask = 32768;
constexpr int64_t kWantedTasks = 16;

int64_t PartsOf(int64_t total, int64_t part) {
  return (total + part - 1) / part;
}

// For each element, roughly.
double CyclesOfFunction(ElementFunction function) {
  return function >= ElementFunction::kExp   ? 1.5
         : function >= ElementFunction::kDiv ? 0.6
                                             : 0.2;
}

}  // namespace

class TiledLoop::Builder {
 public:
  Builder(TiledLoop& loop, const Expression& expression, const Group& group,
          const std::vector<bool>& is_stored)
      : loop_(loop),
        values_(expression),
        group_(group),
        is_stored_(is_stored),
        place_of_(expression.size(), kNowhere) {}

  void Build() {
    Divide();
    for (const int id : group_.values) {
      if (values_[id].kind == Value::Kind::kMap) {
        AddMap(id);
      } else {
        AddSum(id);
      }
    }
    LayOutScratch();
    ShareOutFetches();
    for (const TileInstruction& instruction : loop_.each_tile_) {
      if (instruction.op != TileOp::kMapRows)
        loop_.cost_ += CyclesOfFunction(instruction.function);
    }
    for (const Place& place : loop_.places_) {
      if (place.row_stride > 1)
        loop_.cost_ += CyclesOfFunction(ElementFunction::kDiv);
    }
    loop_.cost_ *= static_cast<double>(loop_.size_);
  }

 private:
  static constexpr int kNowhere = -1;

  void Divide() {
    TiledLoop& loop = loop_;
    const Cuts& cuts = group_.cuts;
    if (cuts.empty()) {
      loop.tile_width_ = loop.width_ = std::min(loop.size_, kTileSize);
      loop.rows_ = PartsOf(loop.size_, loop.width_);
    } else {
      loop.width_ = cuts[0];
      loop.blocks_ = cuts.size() > 1 ? loop.size_ / cuts[1] : 1;
      loop.rows_ = loop.size_ / loop.blocks_ / loop.width_;
      const bool sums_rows = std::ranges::any_of(group_.values, [&](int id) {
        return !values_[id].summed.has_innermost;
      });
      const int64_t strips =
          sums_rows ? 1 : PartsOf(loop.width_, 2 * kTileSize);
      loop.tile_width_ =
          std::min(loop.width_, PartsOf(loop.width_, strips * kSlack) * kSlack);
      loop.strips_ = PartsOf(loop.width_, loop.tile_width_);
      loop.tile_rows_ = PartsOf(kTileSize, loop.width_);
      // So that tiles tend to start on a line of the cache.
      if (loop.tile_rows_ > 4)
        loop.tile_rows_ = PartsOf(loop.tile_rows_, 4) * 4;
      loop.tile_rows_ = std::min(loop.tile_rows_, loop.rows_);
    }
    const int64_t task =
        std::clamp(loop.size_ / kWantedTasks, kSmallestTask, kLargestTask);
    loop.band_rows_ =
        PartsOf(task, loop.tile_rows_ * loop.tile_width_) * loop.tile_rows_;
    loop.bands_ = PartsOf(loop.rows_, loop.band_rows_);
  }

  int Add(Place place) {
    loop_.places_.push_back(place);
    return static_cast<int>(loop_.places_.size()) - 1;
  }

  // The memory of a value that stretches so to the group's size.
  Place MemoryOf(int id, const Stretch& stretch) const {
    Place place = {Place::Kind::kMemory, id};
    int64_t stride = 1;
    if (stretch.has_innermost)
      place.column_stride = std::exchange(stride, loop_.width_);
    if (stretch.HasAxis(loop_.width_))
      place.row_stride = std::exchange(stride, stride * loop_.rows_);
    if (stretch.HasAxis(loop_.width_ * loop_.rows_))
      place.block_stride = stride;
    return place;
  }

  Stretch PerRow() const { return {false, {loop_.width_}}; }

  // Where a map finds its operand, as a tile or as one value for each row.
  int Fetch(const Operand& operand, bool per_row) {
    const int own = place_of_[operand.value];
    if (own != kNowhere && operand.stretch.IsNone()) return own;
    const Stretch stretch =
        per_row && operand.stretch.IsNone() ? PerRow() : operand.stretch;
    for (const Fetched& earlier : fetched_) {
      if (earlier.value == operand.value && earlier.stretch == stretch &&
          earlier.per_row == per_row)
        return earlier.place;
    }
    const Place memory = MemoryOf(operand.value, stretch);
    int place = own != kNowhere ? own : Add(memory);
    const auto expand = [&](TileOp op, Place::Kind kind,
                            std::vector<TileInstruction>& when) {
      const int from = std::exchange(place, Add({kind}));
      when.push_back({.op = op, .to = place, .x = from, .y = from});
    };
    if (memory.column_stride == 0 && memory.row_stride == 0) {
      expand(TileOp::kSplat, Place::Kind::kSplat, loop_.before_);
    } else if (memory.column_stride == 0 && !per_row) {
      expand(TileOp::kSpread, Place::Kind::kTile, loop_.each_tile_);
    } else if (memory.row_stride == 0 && loop_.tile_rows_ > 1) {
      expand(TileOp::kRepeat, Place::Kind::kTaskTile, loop_.before_);
    }
    fetched_.push_back({operand.value, stretch, per_row, place});
    return place;
  }

  int ResultOf(int id) {
    const bool per_row = values_[id].size != loop_.size_;
    return place_of_[id] =
               Add(is_stored_[id] ? MemoryOf(id, per_row ? PerRow() : Stretch())
                                  : Place());
  }

  void AddMap(int id) {
    const Value& value = values_[id];
    const bool per_row = value.size != loop_.size_;
    const int x = Fetch(value.operands.front(), per_row);
    const int y = Fetch(value.operands.back(), per_row);
    const int to = ResultOf(id);
    loop_.each_tile_.push_back(
        {per_row ? TileOp::kMapRows : TileOp::kMap, value.function,
         loop_.places_[x].kind == Place::Kind::kSplat,
         loop_.places_[y].kind == Place::Kind::kSplat, to, x, y});
  }

  void AddSum(int id) {
    const Value& value = values_[id];
    const int x = Fetch(value.operands[0], /*per_row=*/false);
    if (!value.summed.has_innermost) {
      loop_.each_tile_.push_back(
          {.op = TileOp::kSumRows, .to = ResultOf(id), .x = x, .y = x});
      return;
    }
    const int running = Add({Place::Kind::kTaskTile});
    const int partial =
        Add({.kind = Place::Kind::kPartialSums,
             .offset = std::ssize(loop_.column_sums_) * loop_.partial_sums()});
    loop_.before_.push_back({.op = TileOp::kClear, .to = running});
    loop_.each_tile_.push_back({.function = ElementFunction::kAdd,
                                .to = running,
                                .x = running,
                                .y = x});
    loop_.after_.push_back(
        {.op = TileOp::kSumColumns, .to = partial, .x = running});
    loop_.column_sums_.push_back({id, value.summed.cuts.size() > 1});
  }

  // A tile's room is used again after its last reader.
  void LayOutScratch() {
    const int64_t tile =
        (PartsOf(loop_.tile_rows_ * loop_.tile_width_, kSlack) + 1) * kSlack;
    const auto reserve = [&](int64_t size) {
      return std::exchange(loop_.scratch_, loop_.scratch_ + size);
    };
    std::vector<Place>& places = loop_.places_;
    for (Place& place : places) {
      if (place.kind == Place::Kind::kSplat) place.offset = reserve(kSlack);
      if (place.kind == Place::Kind::kTaskTile) place.offset = reserve(tile);
    }
    std::vector<const TileInstruction*> last_reader(places.size());
    for (const TileInstruction& next : loop_.each_tile_)
      last_reader[next.x] = last_reader[next.y] = &next;
    std::vector<int64_t> free;
    for (const TileInstruction& next : loop_.each_tile_) {
      const auto release = [&] {
        for (const int read : {next.x, next.y}) {
          if (places[read].kind == Place::Kind::kTile &&
              last_reader[read] == &next) {
            free.push_back(places[read].offset);
            last_reader[read] = nullptr;
          }
        }
      };
      if (next.op == TileOp::kMap || next.op == TileOp::kMapRows) release();
      if (places[next.to].kind == Place::Kind::kTile) {
        if (free.empty()) free.push_back(reserve(tile));
        places[next.to].offset = free.back();
        free.pop_back();
      }
      release();
    }
  }

  // Each map fetches the next tile of one array. Those that are read come
  // first, in case there are too few maps.
  void ShareOutFetches() {
    std::vector<int> arrays;
    for (int i = 0; i < std::ssize(loop_.places_); ++i) {
      const Place& place = loop_.places_[i];
      if (place.row_stride != 0 && place.column_stride != 0)
        arrays.push_back(i);
    }
    std::ranges::stable_sort(arrays, {}, [&](int place) {
      return place_of_[loop_.places_[place].value] == place;
    });
    const int64_t maps = std::ranges::count(loop_.each_tile_, TileOp::kMap,
                                            &TileInstruction::op);
    int64_t seen = 0;
    int64_t given = 0;
    for (TileInstruction& next : loop_.each_tile_) {
      next.fetched = next.to;
      if (next.op != TileOp::kMap ||
          given * maps > seen++ * std::ssize(arrays) ||
          given == std::ssize(arrays))
        continue;
      next.fetched = arrays[given++];
      next.lead = loop_.tile_rows_ * loop_.width_ * int64_t{sizeof(float)};
    }
  }

  struct Fetched {
    int value;
    Stretch stretch;
    bool per_row;
    int place;
  };

  TiledLoop& loop_;
  const Expression& values_;
  const Group& group_;
  const std::vector<bool>& is_stored_;
  std::vector<int> place_of_;  // Of the group's own values.
  std::vector<Fetched> fetched_;
};

TiledLoop::TiledLoop(const Expression& expression, const Group& group,
                     const std::vector<bool>& is_stored)
    : size_(group.size) {
  Builder(*this, expression, group, is_stored).Build();
}

absl::Status TiledLoop::Run(const KernelContext& context,
                            absl::Span<Tensor> tensors) const {
  Tensor partial;
  if (!column_sums_.empty()) {
    TROUPE_ASSIGN_OR_RETURN(
        partial, context.Allocate(DType::kFloat,
                                  {std::ssize(column_sums_), partial_sums()}));
  }
  auto* sums = partial.data<float>();
  if (const int64_t tasks = blocks_ * bands_ * strips_; tasks == 1) {
    RunTask(0, tensors, sums);
  } else {
    context.device().ForEachTask(
        tasks, cost_, [&](int64_t task) { RunTask(task, tensors, sums); });
  }
  for (const auto& [value, is_by_block] : column_sums_) {
    AddPartialSums(sums, is_by_block, tensors[value].data<float>());
    sums += partial_sums();
  }
  return absl::OkStatus();
}

void TiledLoop::RunTask(int64_t task, absl::Span<Tensor> tensors,
                        float* partial) const {
  const int64_t band = task / strips_;  // Among those of all blocks.
  const int64_t block = band / bands_;
  const int64_t column = task % strips_ * tile_width_;
  const int64_t first_row = band % bands_ * band_rows_;
  const int64_t end_row = std::min(rows_, first_row + band_rows_);
  float* const scratch = ThreadScratch(ScratchSlot::kKernel, scratch_);
  absl::InlinedVector<float*, 128> addresses(places_.size());
  absl::InlinedVector<std::pair<float**, int64_t>, 32> moving;
  for (size_t i = 0; i < places_.size(); ++i) {
    const Place& place = places_[i];
    if (place.kind == Place::Kind::kMemory) {
      addresses[i] = tensors[place.value].data<float>() +
                     block * place.block_stride + first_row * place.row_stride +
                     column * place.column_stride;
      if (place.row_stride != 0)
        moving.emplace_back(&addresses[i], tile_rows_ * place.row_stride);
    } else if (place.kind == Place::Kind::kPartialSums) {
      addresses[i] = partial + place.offset + band * width_ + column;
    } else {
      addresses[i] = scratch + place.offset;
    }
  }
  const auto run_tile = TROUPE_FOR_ISA(RunTile);
  const auto run = [&](const std::vector<TileInstruction>& instructions,
                       TileExtent extent) {
    run_tile(instructions.data(), std::ssize(instructions), addresses.data(),
             extent);
  };
  const TileExtent full = {std::min(tile_rows_, end_row - first_row),
                           std::min(tile_width_, width_ - column)};
  run(before_, full);
  for (int64_t row = first_row;;) {
    run(each_tile_, {std::min(full.rows, end_row - row),
                     std::min(full.width, size_ - row * width_)});
    if ((row += tile_rows_) >= end_row) break;
    for (const auto& [address, step] : moving) *address += step;
  }
  run(after_, full);
}

void TiledLoop::AddPartialSums(const float* partial, bool by_block,
                               float* sums) const {
  constexpr int64_t kColumns = 256;
  const int64_t terms = by_block ? bands_ : blocks_ * bands_;
  for (int64_t row = 0; row < (by_block ? blocks_ : 1); ++row) {
    for (int64_t first = 0; first < width_; first += kColumns) {
      const int64_t count = std::min(kColumns, width_ - first);
      std::array<double, kColumns> totals;
      std::fill_n(totals.begin(), count, 0);
      for (int64_t term = 0; term < terms; ++term) {
        const float* next = partial + (row * terms + term) * width_ + first;
        for (int64_t i = 0; i < count; ++i) totals[i] += next[i];
      }
      for (int64_t i = 0; i < count; ++i)
        sums[row * width_ + first + i] = static_cast<float>(totals[i]);
    }
  }
}

}  // namespace troupe::chain

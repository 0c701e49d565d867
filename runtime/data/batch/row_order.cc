#include "runtime/data/batch/row_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

// The finalizer of SplitMix64.
uint64_t Mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

// A permutation of [0, size) that needs no table: a Feistel cipher on the next
// power of four, applied until its result is in range.
template <int kRounds = 8>
int64_t Shuffled(int64_t index, int64_t size, uint64_t key) {
  const int half_bits =
      (static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t high = index >> half_bits;
    uint64_t low = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round)
      high = std::exchange(low, high ^ (Mix(key + (low * kRounds + round) *
                                                      0x9e3779b97f4a7c15U) &
                                        mask));
    index = static_cast<int64_t>(high << half_bits | low);
  } while (index >= size);
  return index;
}

// Where a part starts, of `parts` that are as equal as can be.
int64_t PartStart(int64_t size, int64_t part, int64_t parts) {
  return static_cast<int64_t>(static_cast<__uint128_t>(size) * part / parts);
}

// The part that has `index`.
int64_t PartOf(int64_t size, int64_t index, int64_t parts) {
  return static_cast<int64_t>(
      (static_cast<__uint128_t>(index + 1) * parts - 1) / size);
}

}  // namespace

absl::StatusOr<RowOrder> RowOrder::Create(const pb::RowOrder& settings) {
  constexpr int64_t kMostRows = INT64_MAX / 8;
  const bool has_blocks = settings.piece_rows() != 0;
  if (settings.rows() < 0 || settings.rows() > kMostRows ||
      settings.batch_size() < 1 || settings.steps_an_epoch() < 1 ||
      (has_blocks &&
       (settings.piece_rows() < 1 || settings.stretch_pieces() < 1 ||
        settings.stretch_pieces() > kMostRows / settings.piece_rows() ||
        settings.lanes() < 1 || settings.lanes() > settings.batch_size() ||
        settings.ways() < 2)))
    return InvalidArgument("the order of the data is malformed");
  return RowOrder(settings);
}

bool RowOrder::HasRows(int64_t step, int64_t first, int64_t count) const {
  if (step < 0 || first < 0 || count < 0 ||
      count > settings_.batch_size() - first)
    return false;
  const int64_t latest_start = settings_.rows() - first - count;
  return latest_start >= 0 && step % settings_.steps_an_epoch() <=
                                  latest_start / settings_.batch_size();
}

std::vector<int64_t> RowOrder::Rows(int64_t step, int64_t first,
                                    int64_t count) const {
  const int64_t batch = step % settings_.steps_an_epoch();
  const uint64_t key =
      Mix(Mix(settings_.seed()) + step / settings_.steps_an_epoch());
  std::vector<int64_t> rows(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = batch * settings_.batch_size() + first + i;
    rows[i] = !settings_.shuffle() ? place
              : settings_.piece_rows() == 0
                  ? Shuffled(place, settings_.rows(), key)
                  : RowInStream(PlaceInStream(batch, first + i), key);
  }
  return rows;
}

// The lanes share the rows of the full batches, and a short one has the rest.
int64_t RowOrder::PlaceInStream(int64_t batch, int64_t place) const {
  const int64_t size = settings_.batch_size();
  const int64_t full_batches = settings_.rows() / size;
  if (batch == full_batches) return batch * size + place;
  const int64_t lane = PartOf(size, place, settings_.lanes());
  const int64_t begin = PartStart(size, lane, settings_.lanes());
  const int64_t end = PartStart(size, lane + 1, settings_.lanes());
  return begin * full_batches + batch * (end - begin) + place - begin;
}

int64_t RowOrder::RowInStream(int64_t place, uint64_t key) const {
  constexpr int kRounds = 4;  // These two permutations add to each other.
  const int64_t rows = settings_.rows();
  const int64_t piece = settings_.piece_rows();
  const int64_t stretch = piece * settings_.stretch_pieces();
  // Otherwise the rows that an epoch drops would always be the file's last.
  place += static_cast<int64_t>(Mix(key) % static_cast<uint64_t>(rows));
  if (place >= rows) place -= rows;

  // The last stretch may be short, and keeps its place.
  const int64_t stretches = (rows + stretch - 1) / stretch;
  const int64_t groups = std::max<int64_t>(stretches / settings_.ways(), 1);
  const int64_t group = PartOf(stretches, place / stretch, groups);
  const int64_t first_slot = PartStart(stretches, group, groups);
  const int64_t whole =
      PartStart(stretches, group + 1, groups) - first_slot - 1;
  const int64_t last_rows =
      std::min(stretch, rows - (first_slot + whole) * stretch);

  // The group has `whole` stretches, and then one of `last_rows`. Its windows
  // are narrower once that one has ended.
  const int64_t offset = place - first_slot * stretch;
  const int64_t wide_rows = last_rows + whole * piece * (last_rows / piece + 1);
  const int64_t window = offset < wide_rows
                             ? offset / ((whole + 1) * piece)
                             : (offset - last_rows) / (whole * piece);
  const int64_t passed = window * piece;  // In each stretch.
  const int64_t window_start = whole * passed + std::min(last_rows, passed);
  const int64_t window_rows =
      whole * piece + std::clamp<int64_t>(last_rows - passed, 0, piece);
  const int64_t within =
      Shuffled<kRounds>(offset - window_start, window_rows,
                        Mix(key + 1 + first_slot * stretch + window_start));

  const int64_t slot = first_slot + within / piece;
  const int64_t chosen = slot == stretches - 1
                             ? slot
                             : Shuffled<kRounds>(slot, stretches - 1, key);
  return chosen * stretch + passed + within % piece;
}

}  // namespace troupe

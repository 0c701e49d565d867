#include "runtime/data/batch/reading_plan.h"

#include <algorithm>
#include <map>
#include <string>

namespace troupe {
namespace {

// Tables and records are kept in memory, and shuffled as a whole, up to these
// sizes: as the model takes them, and in their files after unpacking.
constexpr double kMostKeptBytes = 64 << 20;
constexpr double kMostKeptFileBytes = 512 << 20;

// For a shuffle by blocks. The pieces that are in use, over all replicas, have
// at most kWindowBytes, unless single rows are larger than a piece should be.
constexpr double kLeastPieceBytes = 64 << 10;
constexpr double kMostPieceBytes = 2 << 20;  // As the model takes them.
constexpr double kWindowBytes = 64 << 20;
constexpr double kWindowFileBytes = 256 << 20;  // The first step waits for it.
constexpr int64_t kMostWays = 256;
constexpr int64_t kMostLanes = 16;
constexpr int64_t kPiecesInBlock = 8;

// What a source that is read in order keeps, for shares that lag behind.
constexpr double kBytesKeptInOrder = 16 << 20;

bool IsArrays(const pb::Source& source) {
  return !source.has_images() &&
         source.file(0).format() == pb::SourceFile::ARRAY;
}

bool IsReadInPieces(const pb::Source& source) {
  return !source.has_images() && !IsArrays(source);
}

// Of all the sources that are read in pieces.
struct PieceCosts {
  PieceCosts(absl::Span<const pb::Source> sources, int64_t row_count) {
    const auto rows = static_cast<double>(std::max<int64_t>(row_count, 1));
    double kept = 0;
    double in_files = 0;
    for (const pb::Source& source : sources) {
      if (!IsReadInPieces(source)) continue;
      for (const pb::SourceField& field : source.field())
        kept += static_cast<double>(field.row_bytes()) * rows;
      double block = 0;  // The mean over the rows.
      for (const pb::SourceFile& file : source.file()) {
        in_files += static_cast<double>(file.unpacked_bytes());
        block += static_cast<double>(std::min(file.block_rows(), file.rows())) *
                 static_cast<double>(file.rows()) / rows;
      }
      block_rows = std::max(block_rows, static_cast<int64_t>(block));
    }
    fits = kept <= kMostKeptBytes && in_files <= kMostKeptFileBytes;
    kept_row_bytes = std::max(kept / rows, 1.0);
    row_bytes = std::max({kept / rows, in_files / rows, 1.0});
  }

  // How many rows have about so many bytes, and at least 1.
  int64_t RowsIn(double bytes) const {
    return std::max<int64_t>(static_cast<int64_t>(bytes / row_bytes), 1);
  }

  bool fits = true;
  double kept_row_bytes = 1;
  double row_bytes = 1;  // Or those in the files, if they are more.
  int64_t block_rows = 1;
};

pb::Pieces ChoosePieces(const PieceCosts& costs) {
  // Reaching a piece may cost a block, so large blocks get large pieces.
  pb::Pieces pieces;
  const auto most_rows =
      static_cast<int64_t>(kMostPieceBytes / costs.kept_row_bytes);
  pieces.set_rows(
      std::max(std::min(costs.block_rows / kPiecesInBlock, most_rows),
               costs.RowsIn(kLeastPieceBytes)));
  pieces.set_run(std::max<int64_t>(costs.block_rows / pieces.rows(), 1));
  if (!costs.fits)
    pieces.set_most_kept(costs.RowsIn(kBytesKeptInOrder) / pieces.rows() + 2);
  return pieces;
}

void ShuffleByBlocks(const PieceCosts& costs, pb::Pieces& pieces,
                     pb::RowOrder& order) {
  const int64_t lanes = std::min(kMostLanes, order.batch_size());
  const int64_t window_rows =
      std::min(static_cast<int64_t>(kWindowBytes / costs.kept_row_bytes),
               costs.RowsIn(kWindowFileBytes));
  const int64_t wanted =
      std::clamp(window_rows / pieces.rows(), 2 * kMostLanes, kMostWays);
  const int64_t all_ways = wanted / lanes * lanes;
  order.set_piece_rows(pieces.rows());
  order.set_lanes(lanes);
  order.set_ways(all_ways / lanes);
  // Each way needs a stretch of its own.
  order.set_stretch_pieces(std::max<int64_t>(
      std::min(pieces.run(), order.rows() / pieces.rows() / all_ways), 1));
  pieces.set_run(order.stretch_pieces());
  pieces.set_most_kept(all_ways + all_ways / 2);
}

}  // namespace

ReadingPlan ReadingPlan::For(absl::Span<const InputData> inputs,
                             pb::RowOrder order) {
  ReadingPlan plan;
  std::map<std::string, int> shared;
  for (const InputData& input : inputs) {
    int index = static_cast<int>(plan.sources.size());
    if (!IsArrays(*input.source))
      index = shared.try_emplace(input.source->SerializeAsString(), index)
                  .first->second;
    if (index == std::ssize(plan.sources))
      plan.sources.push_back(*input.source);
    plan.places.push_back({index, plan.sources[index].field_size()});
    *plan.sources[index].add_field() = input.field;
  }
  order.set_rows(inputs.empty() ? 0 : inputs[0].rows);
  const PieceCosts costs(plan.sources, order.rows());
  pb::Pieces pieces = ChoosePieces(costs);
  if (order.shuffle() && !costs.fits) ShuffleByBlocks(costs, pieces, order);
  for (pb::Source& source : plan.sources) {
    *source.mutable_order() = order;
    *source.mutable_pieces() = pieces;
  }
  return plan;
}

}  // namespace troupe

#include "runtime/data/batch/row_order.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "runtime/data/batch/reading_plan.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

pb::RowOrder ShuffleOf(int64_t rows, int64_t batch_size) {
  pb::RowOrder settings;
  settings.set_rows(rows);
  settings.set_batch_size(batch_size);
  settings.set_steps_an_epoch((rows + batch_size - 1) / batch_size);
  settings.set_shuffle(true);
  settings.set_seed(5);
  return settings;
}

// The order that a job gives to a CSV file with rows of 100 bytes.
pb::RowOrder OrderOfTable(int64_t rows, int64_t block_rows,
                          int64_t batch_size) {
  const auto source = std::make_shared<pb::Source>();
  pb::SourceFile& file = *source->add_file();
  file.set_format(pb::SourceFile::CSV);
  file.set_rows(rows);
  file.set_block_rows(block_rows);
  file.set_unpacked_bytes(100 * rows);
  InputData data = {.rows = rows, .source = source};
  data.field.set_row_bytes(64);
  const ReadingPlan plan =
      ReadingPlan::For({data, data}, ShuffleOf(rows, batch_size));
  EXPECT_EQ(plan.sources.size(), 1);
  return plan.sources[0].order();
}

// Stored checkpoints rely on these.
TEST(RowOrderTest, NeverChanges) {
  EXPECT_THAT(RowOrder::Create(ShuffleOf(100, 16))->Rows(9, 2, 5),
              testing::ElementsAre(81, 91, 44, 75, 43));
  pb::RowOrder blocks = ShuffleOf(50'000'000, 32);
  blocks.set_piece_rows(8192);
  blocks.set_stretch_pieces(24);
  blocks.set_lanes(16);
  blocks.set_ways(4);
  EXPECT_THAT(RowOrder::Create(blocks)->Rows(9, 1, 4),
              testing::ElementsAre(33271647, 40939716, 40940478, 12228747));
}

TEST(RowOrderTest, AnEpochOfBlocksHasEachRowOnceHoweverItIsShared) {
  std::mt19937 random(1);
  const auto from_1_to = [&](int64_t most) {
    return 1 + static_cast<int64_t>(random() % most);
  };
  for (int round = 0; round < 500; ++round) {
    const int64_t rows = from_1_to(round % 2 == 0 ? 40 : 1500);
    const int64_t size = from_1_to(40);
    pb::RowOrder settings = ShuffleOf(rows, size);
    settings.set_piece_rows(from_1_to(9));
    settings.set_stretch_pieces(from_1_to(5));
    settings.set_lanes(from_1_to(size));
    settings.set_ways(1 + from_1_to(6));
    SCOPED_TRACE(settings.ShortDebugString());
    ASSERT_OK_AND_ASSIGN(const RowOrder order, RowOrder::Create(settings));
    std::vector<int64_t> seen;
    for (int64_t batch = 0; batch < settings.steps_an_epoch(); ++batch) {
      const int64_t step = round * settings.steps_an_epoch() + batch;
      const int64_t count = std::min(size, rows - batch * size);
      ASSERT_TRUE(order.HasRows(step, 0, count));
      ASSERT_FALSE(order.HasRows(step, 1, count));
      const std::vector<int64_t> whole = order.Rows(step, 0, count);
      const int64_t cut = from_1_to(count);
      ASSERT_EQ(order.Rows(step, cut, count - cut),
                std::vector(whole.begin() + cut, whole.end()));
      seen.insert(seen.end(), whole.begin(), whole.end());
    }
    std::vector<int64_t> all(rows);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(seen);
    ASSERT_EQ(seen, all);
  }
}

TEST(RowOrderTest, OnlyLargeDataIsShuffledByBlocks) {
  EXPECT_EQ(OrderOfTable(500'000, 300, 32).piece_rows(), 0);
  EXPECT_GT(OrderOfTable(600'000, 300, 32).piece_rows(), 0);
}

TEST(RowOrderTest, BlocksMixASortedFileAndReplicasReadOtherPieces) {
  constexpr int64_t kRows = 50'000'000;
  constexpr int64_t kSteps = 20;
  for (const int64_t block_rows : {1'500, 200'000}) {
    const pb::RowOrder settings = OrderOfTable(kRows, block_rows, 128);
    ASSERT_OK_AND_ASSIGN(const RowOrder order, RowOrder::Create(settings));
    for (int64_t start = 0; start < 1'000'000; start += 100'003) {
      std::set<int64_t> pieces[2];
      int64_t in_first_half = 0;
      for (int64_t step = start; step < start + kSteps; ++step) {
        for (const int replica : {0, 1}) {
          for (const int64_t row : order.Rows(step, 64 * replica, 64)) {
            pieces[replica].insert(row / settings.piece_rows());
            in_first_half += row < kRows / 2 ? 1 : 0;
          }
        }
      }
      EXPECT_NEAR(static_cast<double>(in_first_half) / (kSteps * 128), 0.5,
                  0.2);
      EXPECT_LE(pieces[0].size(), settings.lanes() * settings.ways());
      EXPECT_GE(pieces[0].size() + pieces[1].size(), 32);
      for (const int64_t piece : pieces[0])
        EXPECT_FALSE(pieces[1].contains(piece));
    }
  }
}

}  // namespace
}  // namespace troupe

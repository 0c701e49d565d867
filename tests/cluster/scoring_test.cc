// A scoring job's list of batches, and its files under a fault at each call.
#include <gmock/gmock.h>

#include <filesystem>
#include <numeric>
#include <random>

#include "cluster/scoring/result_file.h"
#include "runtime/data/array_file.h"
#include "runtime/device/files/file_range.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/faulty_disk.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

TEST(BatchQueue, GivesEachBatchOnceAndInLongRuns) {
  std::mt19937 random(1);
  BatchQueue queue({{0, 1000}, {1500, 1501}, {2000, 9000}}, 4);
  std::vector<int> times(9000);
  std::vector<int64_t> next(4, -1);
  int jumps = 0;
  while (!queue.IsEmpty()) {
    // Taker 0 is a hundred times slower than the others.
    const int taker = random() % 300 == 0 ? 0 : 1 + random() % 3;
    const int64_t batch = queue.Take(taker).value();
    ++times[batch];
    if (std::exchange(next[taker], batch + 1) != batch) ++jumps;
  }
  for (int batch = 0; batch < 9000; ++batch)
    ASSERT_EQ(times[batch], batch < 1000 || batch == 1500 || batch >= 2000);
  EXPECT_LT(jumps, 100);
  EXPECT_EQ(queue.Take(0), std::nullopt);
}

class ScoringFilesTest : public FileTest {
 protected:
  // Stores the missing batches of the numbers from `base` on, the last first.
  absl::Status Score(int64_t base, const FileSystem& disk) const {
    const Batching batching = {.rows = 7, .size = 2};
    TROUPE_ASSIGN_OR_RETURN(
        const auto results,
        PartialResults::Open({.path = Path("partial"),
                              .identity = {.data = static_cast<uint64_t>(base)},
                              .batching = batching,
                              .columns = {{"n", DType::kInt64}},
                              .log = [](const std::string&) {}},
                             disk));
    while (!results->Missing().empty()) {
      const int64_t batch = results->Missing().back().end - 1;
      std::vector<int64_t> rows(batching.RowsOf(batch));
      std::iota(rows.begin(), rows.end(), base + batch * batching.size);
      PartialResults::Record record;
      TROUPE_RETURN_IF_ERROR(
          results->Add(batch, {Tensor::Vector(rows)}, record));
      TROUPE_RETURN_IF_ERROR(results->Store(record));
    }
    TROUPE_RETURN_IF_ERROR(results->Close());
    return WriteResultFile(Path("out.npz"), *results, {}, disk);
  }

  std::vector<int64_t> Written() const {
    const Tensor rows = ReadArray(Path("out.npz")).value().Clone().value();
    return {rows.flat<int64_t>().begin(), rows.flat<int64_t>().end()};
  }
};

TEST_F(ScoringFilesTest, AnyFaultLeavesAWholeOutputAndTheNextRunFinishes) {
  const auto old_rows = testing::ElementsAre(0, 1, 2, 3, 4, 5, 6);
  const auto new_rows = testing::ElementsAre(10, 11, 12, 13, 14, 15, 16);
  WalkFaults({.prepare = [&] { ASSERT_OK(Score(0, FaultyDisk())); },
              .save = [&](const FileSystem& disk) { return Score(10, disk); },
              .check =
                  [&](bool succeeded) {
                    EXPECT_THAT(Written(), testing::AnyOf(old_rows, new_rows));
                    if (!succeeded) {
                      ASSERT_OK(Score(10, FaultyDisk()));
                    }
                    EXPECT_THAT(Written(), new_rows);
                  }});
}

TEST_F(ScoringFilesTest, PartialResultsMayEndOrBeDamagedAtAnyByte) {
  ASSERT_OK(Score(0, FaultyDisk()));
  const Tensor file = ReadWholeFile(Path("partial")).value();
  const std::string whole(file.raw(), file.bytes());
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string flipped = whole;
    flipped[place] ^= 1;
    const bool is_later_version = place > 16 && place < 24;
    for (const std::string& bytes :
         {whole.substr(0, place), is_later_version ? whole : flipped}) {
      Put("partial", bytes);
      ASSERT_OK(Score(0, FaultyDisk())) << place;
      ASSERT_THAT(Written(), testing::ElementsAre(0, 1, 2, 3, 4, 5, 6))
          << place;
    }
  }
}

}  // namespace
}  // namespace troupe

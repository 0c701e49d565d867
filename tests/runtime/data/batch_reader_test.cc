#include "runtime/data/batch/batch_reader.h"

#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>
#include <random>
#include <thread>

#include "runtime/data/array_file.h"
#include "runtime/data/batch/read_ahead.h"
#include "runtime/data/batch/row_order.h"
#include "tests/runtime/data/test_data.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

// Starts with the row's number, and goes on with what hardly packs.
std::string TextOfRow(int64_t row) {
  std::string text = absl::StrCat(row, ":");
  std::minstd_rand random(row + 1);
  for (int64_t left = row % 23; left > 0; --left)
    absl::StrAppend(&text, absl::Hex(random()), left == 7 ? "\n" : "");
  return text;
}

std::string RecordsOf(int64_t begin, int64_t end) {
  std::string bytes;
  for (int64_t row = begin; row < end; ++row)
    bytes += AsTfRecord(TextOfRow(row));
  return bytes;
}

std::string TableOf(int64_t begin, int64_t end) {
  std::string text = "n,text\r\n";
  for (int64_t row = begin; row < end; ++row)
    absl::StrAppend(&text, row, ",\"", TextOfRow(row), "\"\r\n",
                    row % 5 == 0 ? ",\r\n" : "");
  return text;
}

class BatchReaderTest : public FileTest {
 protected:
  static InputRequest Texts(std::vector<std::string> files) {
    return {.name = "text", .dtype = DType::kString, .files = std::move(files)};
  }

  DataBench bench_;
};

TEST_F(BatchReaderTest, ReadsTheRowsOfAShuffleByBlocksFromAnyStep) {
  constexpr int64_t kRows = 18'000;
  const std::string table = TableOf(0, kRows);
  for (const std::vector<std::string>& files :
       std::vector<std::vector<std::string>>{
           {Put("a.csv", table)},
           {Put("a.csv.gz", Deflated(table.substr(0, 700'001)) +
                                Deflated(table.substr(700'001)))},
           {Put("a.tfrecord", RecordsOf(0, 501)), Put("b.tfrecord", ""),
            Put("c", Deflated(RecordsOf(501, 9000), /*as_gzip=*/false)),
            Put("d", Deflated(RecordsOf(9000, kRows)))}}) {
    SCOPED_TRACE(files[0]);
    ASSERT_OK_AND_ASSIGN(const InputData data, bench_.Describe(Texts(files)));
    ASSERT_EQ(data.rows, kRows);
    ASSERT_GT(data.source->file().rbegin()->index().row_size(), 2);
    pb::Source source = DataBench::InOrder(data, 50);
    source.mutable_pieces()->set_rows(70);
    source.mutable_pieces()->set_run(9);
    source.mutable_pieces()->set_most_kept(12);
    pb::RowOrder& settings = *source.mutable_order();
    settings.set_shuffle(true);
    settings.set_piece_rows(70);
    settings.set_stretch_pieces(9);
    settings.set_lanes(4);
    settings.set_ways(2);
    ASSERT_OK_AND_ASSIGN(const RowOrder order, RowOrder::Create(settings));
    ASSERT_OK_AND_ASSIGN(const auto reader, bench_.Open(source));
    // Across an epoch's end, and then back.
    for (const auto& [begin, end] : {std::pair(100, 400), std::pair(7, 20)}) {
      for (int64_t step = begin; step < end; ++step) {
        for (const auto& [first, count] :
             {std::pair(0, 17), std::pair(17, 33)}) {
          ASSERT_OK_AND_ASSIGN(const Tensor batch,
                               reader->Read(step, first, count, 0, {}));
          std::vector<std::string> expected;
          for (const int64_t row : order.Rows(step, first, count))
            expected.push_back(TextOfRow(row));
          ASSERT_EQ(Values<std::string>(batch), expected) << step;
        }
      }
    }
  }
}

TEST_F(BatchReaderTest, NamesADamagedRecord) {
  const std::string first = RecordsOf(0, 2);
  const std::string third = RecordsOf(2, 3);
  for (const std::string& damaged : DamagedCopies(third)) {
    if (damaged.empty()) continue;
    EXPECT_TRUE(FailsWith(bench_.Describe(Texts({Put("r", first + damaged)})),
                          kDataLoss, "/r: record 3: "));
  }
  const std::string packed = Deflated(RecordsOf(0, 1000));
  EXPECT_TRUE(
      FailsWith(bench_.Describe(Texts({Put("r", packed.substr(0, 9000))})),
                kDataLoss, ": the compressed stream is cut short"));
  EXPECT_TRUE(
      FailsWith(bench_.Describe(Texts({Put("r", "\1" + third.substr(1))})),
                kDataLoss, "/r: record 1: "));
  EXPECT_TRUE(FailsWith(bench_.Describe(Texts({Put(
                            "r", WithChecksum(BytesOfValue(~uint64_t{0})))})),
                        kResourceExhausted, "at most 1 GiB"));
  EXPECT_TRUE(FailsWith(
      bench_.Describe({.dtype = DType::kFloat, .files = {Put("r", first)}}),
      kInvalidArgument, "has a string for each row"));
}

TEST_F(BatchReaderTest, TakesACopyOfAFileButNotAChangedOne) {
  const auto write = [&](const std::string& text, int hours) {
    const std::string path = Put("t.csv", text);
    std::filesystem::last_write_time(
        path,
        std::filesystem::last_write_time(path) + std::chrono::hours(hours));
    return path;
  };
  ASSERT_OK_AND_ASSIGN(
      const InputData data,
      bench_.Describe(Texts({write("text\na\nb\nc\nd\ne\n", 0)})));
  pb::Source source = DataBench::InOrder(data, 1);
  source.mutable_pieces()->set_rows(1);
  write("text\na\nb\nc\nd\ne\n", 1);
  ASSERT_OK_AND_ASSIGN(const auto reader, bench_.Open(source));
  EXPECT_EQ(reader->Read(4, 0, 1, 0, {})->scalar<std::string>(), "e");
  write("text\na\nb\nX\nd\ne\n", 2);
  EXPECT_TRUE(FailsWith(reader->Read(2, 0, 1, 0, {}), kFailedPrecondition,
                        "t.csv: the file has changed"));
  EXPECT_TRUE(FailsWith((*bench_.Open(source))->Read(2, 0, 1, 0, {}),
                        kFailedPrecondition, "t.csv: the file has changed"));
}

TEST_F(BatchReaderTest, ReadsALargeArrayFromItsFile) {
  // An IDX file of 2^21 rows of 256 bytes, which is mostly a hole.
  const std::string path =
      Put("vast", std::string("\0\0\x08\x02\0\x20\0\0\0\0\1\0", 12) +
                      std::string(256, '\1') + std::string(256, '\2'));
  std::filesystem::resize_file(path, 12 + (512 << 20));
  ASSERT_OK_AND_ASSIGN(
      const InputData data,
      bench_.Describe({.dtype = DType::kFloat, .files = {path}}));
  ASSERT_OK_AND_ASSIGN(const auto reader,
                       bench_.Open(DataBench::InOrder(data, 3)));
  ASSERT_OK_AND_ASSIGN(const Tensor batch, reader->Read(0, 1, 2, 0, {}));
  EXPECT_EQ(batch.data<float>()[255], 2);
  EXPECT_EQ(batch.data<float>()[256], 0);
  std::filesystem::resize_file(path, 1000);
  EXPECT_TRUE(FailsWith(reader->Read(5000, 1, 2, 0, {}), kFailedPrecondition,
                        "vast: the file has changed"));
}

TEST_F(BatchReaderTest, ACatalogIndexesAFileOnceUnlessItChanges) {
  DataCatalog catalog;
  int indexed = 0;
  for (const int64_t modified : {1, 1, 2}) {
    pb::SourceFile file;
    file.set_modified_ns(modified);
    ASSERT_OK(catalog.Complete(file, 10, [&] {
      file.set_rows(++indexed);
      return absl::OkStatus();
    }));
    EXPECT_EQ(file.rows(), modified);
  }
}

// Each batch has two fields, which hold its step. Step 30 fails, and step 50
// never ends.
class ReadAheadTest : public testing::Test {
 protected:
  absl::StatusOr<std::vector<RowBatch>> Read(absl::Span<const int64_t> steps,
                                             const StopSignal& stop) {
    std::vector<RowBatch> batches;
    for (const int64_t step : steps) {
      if (step == 30) return DataLoss("bad row");
      while (step == 50) {
        TROUPE_RETURN_IF_ERROR(stop.Check());
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      batches.push_back({{}, {Tensor::Scalar(step), Tensor::Scalar(step)}});
      ++steps_read_;
    }
    return batches;
  }

  std::atomic<int> steps_read_ = 0;
  ReadAhead ahead_{std::bind_front(&ReadAheadTest::Read, this),
                   [](int64_t) { return true; }, 8};
};

TEST_F(ReadAheadTest, ReadsEachStepOnceAndFailsOnlyTheOneAtFault) {
  for (int64_t step = 0; step < 30; ++step) {
    for (const int field : {1, 0})
      EXPECT_EQ(ahead_.Take(step, field, {}).value().scalar<int64_t>(), step);
    if (step != 10) continue;
    EXPECT_TRUE(Eventually([&] { return steps_read_ > 14; }));
    EXPECT_LE(steps_read_, 19);
  }
  EXPECT_TRUE(FailsWith(ahead_.Take(30, 0, {}), kDataLoss, "bad row"));
  for (const int64_t step : {31, 31, 3, 1000, 4})
    EXPECT_EQ(ahead_.Take(step, 0, {}).value().scalar<int64_t>(), step);
}

TEST_F(ReadAheadTest, AWaitEndsWithItsStepAndAReadWithItsReader) {
  EXPECT_TRUE(FailsWith(
      ahead_.Take(50, 0,
                  {.deadline = Clock::now() + std::chrono::milliseconds(30)}),
      kDeadlineExceeded));
}

}  // namespace
}  // namespace troupe

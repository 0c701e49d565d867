// tests/system/test_parquet.py checks both directions against pyarrow.
#include <random>

#include "runtime/data/parquet/arrow_version.h"
#include "runtime/data/parquet/parquet_file.h"
#include "runtime/data/parquet/parquet_writer.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

class ParquetTest : public FileTest {
 protected:
  void SetUp() override {
    FileTest::SetUp();
    if (!kIsBuiltWithArrow) GTEST_SKIP() << "built without pyarrow";
  }

  // Writes columns "c0", "c1"... in calls of `rows_a_call` rows.
  absl::StatusOr<std::string> Write(const std::string& name,
                                    const std::vector<Tensor>& table,
                                    int64_t rows_a_call = 1 << 30) {
    std::vector<ParquetWriter::Column> columns;
    for (const Tensor& column : table)
      columns.push_back({absl::StrCat("c", columns.size()),
                         column.dtype(),
                         {column.shape().begin() + 1, column.shape().end()}});
    OutputFile file(Path(name));
    TROUPE_ASSIGN_OR_RETURN(const auto writer,
                            ParquetWriter::Create(columns, file));
    for (int64_t row = 0; row < table[0].dim(0); row += rows_a_call) {
      std::vector<Tensor> batch;
      for (const Tensor& column : table)
        batch.push_back(
            column.Rows(row, std::min(row + rows_a_call, column.dim(0))));
      TROUPE_RETURN_IF_ERROR(writer->Append(batch));
    }
    TROUPE_RETURN_IF_ERROR(writer->Finish());
    TROUPE_RETURN_IF_ERROR(file.Commit());
    return Path(name);
  }

  absl::StatusOr<std::unique_ptr<TableFile>> Open(const std::string& path) {
    TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path));
    return OpenParquet(path, file, paused_);
  }

  const std::shared_ptr<PausedCursors> paused_ =
      std::make_shared<PausedCursors>();
};

template <typename T>
Tensor Counting(const Shape& shape) {
  std::vector<T> values(NumElements(shape));
  for (size_t i = 0; i < values.size(); ++i) {
    if constexpr (std::is_same_v<T, std::string>) {
      values[i] = absl::StrCat(std::string(i % 7, 'x'), i);
    } else {
      values[i] = static_cast<T>(i);
    }
  }
  return Tensor::FromValues(shape, values).value();
}

// Enough for two row groups, each of several pages.
std::vector<Tensor> LargeTable() {
  constexpr int64_t kRows = 90000;
  return {Counting<int64_t>({kRows}), Counting<float>({kRows, 5, 3}),
          Counting<std::string>({kRows})};
}

TEST_F(ParquetTest, BytesDoNotDependOnTheCalls) {
  const std::vector<Tensor> table = LargeTable();
  ASSERT_OK_AND_ASSIGN(const std::string whole, Write("whole", table));
  ASSERT_OK_AND_ASSIGN(const std::string parts, Write("parts", table, 777));
  EXPECT_TRUE(Contents(whole) == Contents(parts));
}

TEST_F(ParquetTest, AnyRangeReadsBackInAnyOrder) {
  const std::vector<Tensor> table = LargeTable();
  ASSERT_OK_AND_ASSIGN(const std::string path, Write("table", table));
  ASSERT_OK_AND_ASSIGN(const auto file, Open(path));
  const int64_t rows = table[0].dim(0);
  ASSERT_EQ(file->rows(), rows);
  EXPECT_LT(file->block_rows(), rows / 2);
  EXPECT_EQ(*file->CellShape({1, DType::kFloat}), Shape({5, 3}));
  std::minstd_rand random(1);
  int64_t places[] = {0, rows / 2, rows - 5000};
  for (int round = 0; round < 150; ++round) {
    // Goes on from one of the places, after a gap or none, or jumps.
    int64_t& place = places[random() % 3];
    const int64_t gaps[] = {0, 0, 1, 3000, static_cast<int64_t>(random())};
    const int64_t begin = (place + gaps[random() % 5]) % rows;
    const int64_t end = place =
        std::min<int64_t>(begin + 1 + random() % 3000, rows);
    ASSERT_OK_AND_ASSIGN(const auto cells, file->Read(begin, end,
                                                      {{0, DType::kInt64},
                                                       {1, DType::kFloat},
                                                       {2, DType::kString},
                                                       {0, DType::kString}},
                                                      {}));
    ASSERT_TRUE(Values<int64_t>(cells[0].values) ==
                Values<int64_t>(table[0].Rows(begin, end)));
    ASSERT_TRUE(Values<float>(cells[1].values) ==
                Values<float>(table[1].Rows(begin, end)));
    ASSERT_TRUE(Values<std::string>(cells[2].values) ==
                Values<std::string>(table[2].Rows(begin, end)));
    ASSERT_EQ(cells[3].values.scalar<std::string>(), absl::StrCat(begin));
  }
}

TEST_F(ParquetTest, AFileWithoutRowsKeepsItsColumns) {
  ASSERT_OK_AND_ASSIGN(const std::string path,
                       Write("empty", {Counting<float>({0, 3})}));
  ASSERT_OK_AND_ASSIGN(const auto file, Open(path));
  EXPECT_EQ(file->rows(), 0);
  EXPECT_EQ(file->columns(), std::vector<std::string>({"c0"}));
}

TEST_F(ParquetTest, AFileThatIsReplacedIsNoticed) {
  ASSERT_OK_AND_ASSIGN(const std::string path,
                       Write("table", {Counting<float>({4})}));
  ASSERT_OK_AND_ASSIGN(const auto file, Open(path));
  ASSERT_OK(Write("table", {Counting<float>({5})}));
  EXPECT_EQ(file->Read(0, 4, {{0, DType::kFloat}}, {}).status(),
            FileHasChanged());
}

// Without checksums a changed value goes unnoticed, but nothing may crash.
TEST_F(ParquetTest, DamageGivesErrorsOrRowsOfTheRightShape) {
  const auto read_all = [&](const std::string& bytes) -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(const auto file, Open(Put("damaged", bytes)));
    EXPECT_GE(file->block_rows(), 1);
    const int64_t rows = std::min<int64_t>(file->rows(), 100);
    for (int column = 0; column < std::ssize(file->columns()); ++column) {
      const TableFile::Request request = {
          column, column == 1 ? DType::kString : DType::kDouble};
      TROUPE_ASSIGN_OR_RETURN(const Shape cell, file->CellShape(request));
      for (const int64_t begin : {int64_t{0}, rows * 3 / 4}) {
        TROUPE_ASSIGN_OR_RETURN(const auto cells,
                                file->Read(begin, rows, {request}, {}));
        EXPECT_EQ(cells[0].values.shape(),
                  Shape({rows - begin, NumElements(cell)}));
      }
    }
    return absl::OkStatus();
  };
  for (const char* name : {"dictionary", "delta"}) {
    const std::string whole =
        Contents(Fixture(absl::StrCat("parquet/", name, ".parquet")));
    ASSERT_OK(read_all(whole));
    for (const std::string& damaged : DamagedCopies(whole)) {
      const absl::Status status = read_all(damaged);
      EXPECT_TRUE(damaged.size() == whole.size() || absl::IsDataLoss(status));
    }
  }
}

TEST_F(ParquetTest, TheWriterRefusesWhatItCannotHold) {
  EXPECT_TRUE(FailsWith(Write("a", {Counting<std::complex<float>>({2})}),
                        kUnimplemented, "\"c0\" is complex64"));
  EXPECT_TRUE(
      FailsWith(Write("a", {Counting<float>({2, 0})}), kUnimplemented, "[0]"));

  OutputFile file(Path("b"));
  ASSERT_OK_AND_ASSIGN(
      const auto writer,
      ParquetWriter::Create({{"y", DType::kFloat, {2}}}, file));
  EXPECT_TRUE(FailsWith(writer->Append({Counting<float>({4, 3})}),
                        kInvalidArgument, "[4,3] and not float32 [4,2]"));
  EXPECT_FALSE(writer->Finish().ok());
}

}  // namespace
}  // namespace troupe

// tests/system/test_parquet.py checks both directions against pyarrow.
#include <random>

#include "runtime/data/parquet/arrow_version.h"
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

#include "runtime/io/checkpoint/sorted_table.h"

#include <gtest/gtest.h>
#include <snappy.h>

#include "absl/strings/str_cat.h"
#include "runtime/io/crc32c.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

// A table of one block with these entries, compressed as TensorFlow 1.0 did.
// It must be so small that each offset and size takes one byte.
std::string CompressedTable(const std::string& entries) {
  std::string file;
  const auto add_block = [&file](const std::string& contents) {
    const std::string block =
        absl::StrCat(contents, BytesOfValue(0), BytesOfValue(1));
    std::string packed;
    snappy::Compress(block.data(), block.size(), &packed);
    std::string handle = {static_cast<char>(file.size()),
                          static_cast<char>(packed.size())};
    packed += '\1';
    absl::StrAppend(&file, packed, BytesOfValue(Crc32c().Add(packed).Masked()));
    return handle;
  };
  const std::string data = add_block(entries);
  std::string footer = add_block("");
  footer += add_block(std::string("\0\1\2z", 4) + data);
  footer.resize(40);
  return absl::StrCat(file, footer, BytesOfValue(0xdb4775248b80fb57));
}

TEST(SortedTableTest, ReadsCompressedBlocks) {
  ASSERT_OK_AND_ASSIGN(
      const SortedTable table,
      ParseSortedTable(CompressedTable(std::string("\0\3\5keyvalue", 11))));
  EXPECT_EQ(table, SortedTable({{"key", "value"}}));
}

// LevelDB adds a key's length to its value's in 32 bits.
TEST(SortedTableTest, LengthsThatWrapAroundAreDataLoss) {
  EXPECT_TRUE(FailsWith(ParseSortedTable(CompressedTable(
                            std::string("\0\xff\xff\xff\xff\x0f\2xy", 9))),
                        absl::StatusCode::kDataLoss, "malformed"));
}

}  // namespace
}  // namespace troupe

#include "runtime/core/tensor.h"

#include <filesystem>

#include "runtime/device/allocator.h"
#include "runtime/device/file_access.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

TEST(Allocator, ReusesAlignedBlocksAndCountsThem) {
  Allocator allocator;
  for (int64_t size : {0, 1, 64, 65, 80, 81, 1000, 4097, 1 << 20}) {
    ASSERT_OK_AND_ASSIGN(Tensor tensor,
                         allocator.Allocate(DType::kUint8, {size}));
    const char* first = tensor.raw();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(first) % kBufferAlignment, 0U);
    EXPECT_GE(allocator.bytes_in_use(), size);
    tensor.Reset();
    EXPECT_EQ(allocator.bytes_in_use(), 0);
    EXPECT_EQ(allocator.Allocate(DType::kUint8, {size})->raw(), first);
  }
}

TEST(Allocator, RefusesImpossibleShapesAndMemoryPastTheLimit) {
  Allocator allocator(1024);
  EXPECT_TRUE(FailsWith(allocator.Allocate(DType::kFloat, {2, -3}),
                        kInvalidArgument, "[2,-3]"));
  EXPECT_TRUE(
      FailsWith(allocator.Allocate(DType::kFloat, {0, 1L << 40, 1L << 40}),
                kInvalidArgument));
  ASSERT_OK_AND_ASSIGN(const Tensor held,
                       allocator.Allocate(DType::kFloat, {200}));
  EXPECT_TRUE(FailsWith(allocator.Allocate(DType::kFloat, {200}),
                        kResourceExhausted, "1024"));
}

TEST(Tensor, OutlivesItsAllocator) {
  Tensor text = Allocator().Allocate(DType::kString, {1}).value();
  *text.data<std::string>() = std::string(100, 'x');
  EXPECT_EQ(text.scalar<std::string>().size(), 100U);
}

TEST(Tensor, SharedOrBorrowedElementsHaveNoSoleOwner) {
  Tensor tensor = Tensor::Vector<float>({1, 2, 3});
  EXPECT_TRUE(tensor.IsSoleOwner());
  const Tensor rows = tensor.Rows(1, 3);
  EXPECT_FALSE(tensor.IsSoleOwner());
  EXPECT_EQ(rows.scalar<float>(), 2);

  int releases = 0;
  EXPECT_FALSE(Tensor::Borrow(DType::kFloat, {3}, tensor.raw(), [&] {
                 ++releases;
               })->IsSoleOwner());
  EXPECT_EQ(releases, 1);
}

TEST(FileAccess, KeepsPathsInsideTheAllowedFolders) {
  namespace fs = std::filesystem;
  const std::string root = fs::canonical(testing::TempDir()) /
                           ("troupe_files_" + std::to_string(getpid()));
  fs::create_directories(root + "/allowed");
  fs::create_directory_symlink(root, root + "/allowed/up");
  fs::create_symlink(root + "/new", root + "/allowed/dangling");
  const FileAccess files({root + "/allowed/"});
  EXPECT_EQ(files.Resolve(root + "/allowed/a/../b").value(),
            root + "/allowed/b");
  for (const char* outside : {"/allowed2", "/allowed/../x", "/allowed/up/x",
                              "/allowed/none/../up/x", "/allowed/dangling"}) {
    EXPECT_TRUE(FailsWith(files.Resolve(root + outside), kPermissionDenied,
                          "--allow-path"))
        << outside;
  }
  fs::remove_all(root);
}

}  // namespace
}  // namespace troupe

#ifndef TROUPE_TESTS_RUNTIME_IO_TEST_FILES_H_
#define TROUPE_TESTS_RUNTIME_IO_TEST_FILES_H_

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "runtime/core/tensor.h"

namespace troupe {

inline std::string Fixture(const std::string& name) {
  return "tests/fixtures/io/" + name;
}

inline std::string Contents(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

template <typename T>
std::vector<T> Values(const Tensor& tensor) {
  EXPECT_EQ(tensor.dtype(), kDTypeOf<T>);
  return std::vector<T>(tensor.data<T>(), tensor.data<T>() + tensor.size());
}

// Every way to cut the bytes short, and to flip the low, high or all bits of
// one.
inline std::vector<std::string> DamagedCopies(const std::string& bytes) {
  std::vector<std::string> copies;
  for (size_t at = 0; at < bytes.size(); ++at) {
    copies.push_back(bytes.substr(0, at));
    for (const char mask : {'\x01', '\x80', '\xff'})
      copies.emplace_back(bytes)[at] ^= mask;
  }
  return copies;
}

// Gives each test an empty folder.
class FileTest : public testing::Test {
 protected:
  FileTest() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~FileTest() override { std::filesystem::remove_all(folder_); }

  std::string Path(const std::string& name) const {
    return folder_ + "/" + name;
  }

  void Clear() const {
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directory(folder_);
  }

  // Writes a file, and returns its path.
  std::string Put(const std::string& name, const std::string& bytes) const {
    std::filesystem::remove(Path(name));
    std::ofstream(Path(name), std::ios::binary) << bytes;
    return Path(name);
  }

  std::string folder_ = testing::TempDir() + "troupe é XXXXXX";
};

}  // namespace troupe

#endif  // TROUPE_TESTS_RUNTIME_IO_TEST_FILES_H_

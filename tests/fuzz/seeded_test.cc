// A short run of each fuzz target, on fixed inputs.

#include <gtest/gtest.h>

#include "runtime/data/parquet/arrow_version.h"
#include "tests/fuzz/target.h"
#include "tests/runtime/io/test_files.h"

namespace troupe {
namespace {

class SeededFuzz : public FileTest,
                   public testing::WithParamInterface<std::string> {};

TEST_P(SeededFuzz, InputsAreReadOrRefused) {
  if (GetParam() == "parquet" && !kIsBuiltWithArrow)
    GTEST_SKIP() << "built without pyarrow";
  const FuzzTarget target = FuzzTargets().at(GetParam())(folder_);
  const int rounds = GetParam() == "graph" ? 3000 : 300;
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string input = {static_cast<char>(round),
                               static_cast<char>(round >> 8)};
    Choices choices(input);
    const absl::Status status = target(choices);
    EXPECT_FALSE(absl::IsInternal(status)) << round << ": " << status;
    if (status.ok()) ++accepted;
  }
  // Or else the target tries only the reader's first check, or none.
  EXPECT_GT(accepted, rounds / 20);
  EXPECT_LT(accepted, rounds - rounds / 20);
}

std::vector<std::string> TargetNames() {
  std::vector<std::string> names;
  for (const auto& [name, make] : FuzzTargets()) names.push_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Targets, SeededFuzz, testing::ValuesIn(TargetNames()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace troupe

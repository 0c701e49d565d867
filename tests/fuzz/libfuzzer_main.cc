// troupe_fuzz --target=NAME --folder=EMPTY_FOLDER [libFuzzer's flags and files]
//
// libFuzzer leaves flags with two dashes alone. scripts/fuzz runs this.

#include <cstdlib>
#include <iostream>

#include "absl/strings/strip.h"
#include "tests/fuzz/target.h"

namespace {

// libFuzzer's interface has no place for state.
troupe::FuzzTarget* target = nullptr;

std::string Flag(int argc, char** argv, absl::string_view prefix) {
  for (int i = 1; i < argc; ++i) {
    absl::string_view argument = argv[i];
    if (absl::ConsumePrefix(&argument, prefix)) return std::string(argument);
  }
  return "";
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const auto targets = troupe::FuzzTargets();
  const auto found = targets.find(Flag(*argc, *argv, "--target="));
  const std::string folder = Flag(*argc, *argv, "--folder=");
  if (found == targets.end() || folder.empty()) {
    std::cerr << "Give an empty --folder=, and a --target= among";
    for (const auto& [name, make] : targets) std::cerr << " " << name;
    std::cerr << ".\n";
    std::exit(2);
  }
  target = new troupe::FuzzTarget(found->second(folder));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  troupe::Choices choices({reinterpret_cast<const char*>(bytes), size});
  const absl::Status status = (*target)(choices);
  if (!absl::IsInternal(status)) return 0;
  std::cerr << status << "\n";
  std::abort();
}

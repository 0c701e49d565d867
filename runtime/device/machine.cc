#include "runtime/device/machine.h"

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace troupe {
namespace {

// A file that cannot be read has none.
std::vector<std::string> LinesOfKernelFile(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// Zero for a word such as "max" or "-1", and for one that is not there.
double NumberInKernelFile(const std::string& path, size_t place = 0) {
  const std::vector<std::string> lines = LinesOfKernelFile(path);
  if (lines.empty()) return 0;
  const std::vector<std::string> words = absl::StrSplit(lines[0], ' ');
  double number = 0;
  return place < words.size() && absl::SimpleAtod(words[place], &number)
             ? std::max(number, 0.0)
             : 0;
}

bool HasController(absl::string_view name, absl::string_view with_commas) {
  const std::vector<std::string> names = absl::StrSplit(with_commas, ',');
  return std::ranges::count(names, name) > 0;
}

class Cgroups {
 public:
  explicit Cgroups(const std::string& root)
      : root_(root),
        own_(LinesOfKernelFile(root + "/proc/self/cgroup")),
        mounts_(LinesOfKernelFile(root + "/proc/self/mountinfo")) {}

  // The folders of this process's cgroup and of those above it, as far as they
  // can be seen. Version 2 has the controller "".
  std::vector<std::string> FoldersOf(absl::string_view controller) const {
    for (const std::string& line : own_) {
      // NUMBER:CONTROLLERS:PATH
      const std::vector<std::string> fields =
          absl::StrSplit(line, absl::MaxSplits(':', 2));
      if (fields.size() == 3 && HasController(controller, fields[1]))
        return FoldersAbove(fields[2], controller);
    }
    return {};
  }

 private:
  std::vector<std::string> FoldersAbove(const std::string& cgroup,
                                        absl::string_view controller) const {
    std::vector<std::string> folders;
    for (const std::string& line : mounts_) {
      // ID PARENT DEVICE ROOT PLACE ... - TYPE SOURCE OPTIONS
      const std::vector<std::string> words = absl::StrSplit(line, ' ');
      if (words.size() < 10) continue;
      const std::string& type = words[words.size() - 3];
      if (controller.empty()
              ? type != "cgroup2"
              : type != "cgroup" || !HasController(controller, words.back()))
        continue;
      // A container may have only its own part of the tree mounted.
      std::string top;
      std::string place;
      absl::CUnescape(words[3], &top);
      absl::CUnescape(words[4], &place);
      absl::string_view below = cgroup;
      if (!absl::ConsumePrefix(&below, absl::StripSuffix(top, "/")) ||
          !(below.empty() || below[0] == '/') || absl::StartsWith(below, "/.."))
        continue;
      folders.push_back(root_ + place);
      for (absl::string_view name :
           absl::StrSplit(below, '/', absl::SkipEmpty()))
        folders.push_back(absl::StrCat(folders.back(), "/", name));
    }
    return folders;
  }

  const std::string root_;
  const std::vector<std::string> own_;
  const std::vector<std::string> mounts_;
};

// Of equal limits the outer counts, since more processes share it.
void Tighten(MachineLimits::OfCgroup& limit, double most,
             const std::string& folder) {
  struct stat facts {};
  if (most > 0 && std::isfinite(most) &&
      (limit.most == 0 || most < limit.most) &&
      stat(folder.c_str(), &facts) == 0)
    limit = {most, facts.st_ino};
}

std::bitset<MachineLimits::kMostCores> AffinityMask() {
  std::array<cpu_set_t, MachineLimits::kMostCores / CPU_SETSIZE> sets{};
  sched_getaffinity(0, sizeof(sets), sets.data());
  std::bitset<MachineLimits::kMostCores> cores;
  for (int core = 0, left = CPU_COUNT_S(sizeof(sets), sets.data()); left > 0;
       ++core) {
    cores[core] = CPU_ISSET_S(core, sizeof(sets), sets.data());
    left -= cores[core] ? 1 : 0;
  }
  return cores;
}

}  // namespace

MachineLimits MachineLimits::Read(const std::string& root) {
  MachineLimits limits = {AffinityMask(),
                          sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  const Cgroups cgroups(root);
  for (const std::string& folder : cgroups.FoldersOf("")) {
    const std::string file = folder + "/cpu.max";
    if (const double time = NumberInKernelFile(file); time > 0)
      Tighten(limits.quota, time / NumberInKernelFile(file, 1), folder);
    Tighten(limits.memory_limit, NumberInKernelFile(folder + "/memory.max"),
            folder);
  }
  for (const std::string& folder : cgroups.FoldersOf("cpu")) {
    if (const double time = NumberInKernelFile(folder + "/cpu.cfs_quota_us");
        time > 0)
      Tighten(limits.quota,
              time / NumberInKernelFile(folder + "/cpu.cfs_period_us"), folder);
  }
  for (const std::string& folder : cgroups.FoldersOf("memory")) {
    Tighten(limits.memory_limit,
            NumberInKernelFile(folder + "/memory.limit_in_bytes"), folder);
  }
  // That is how version 1 says that there is none.
  if (limits.memory_limit.most >= static_cast<double>(limits.memory_bytes))
    limits.memory_limit = {};
  return limits;
}

MachineLimits MachineLimits::OfThisProcess() {
  static const MachineLimits kFirst = Read();
  MachineLimits limits = kFirst;
  limits.cores = AffinityMask();
  return limits;
}

MachineShare ShareOf(const MachineLimits& own,
                     absl::Span<const MachineLimits> all) {
  const auto share_of = [&](MachineLimits::OfCgroup MachineLimits::*limit) {
    double sharers = 0;
    for (const MachineLimits& other : all)
      sharers += (other.*limit).cgroup == (own.*limit).cgroup ? 1 : 0;
    return (own.*limit).most / std::max(sharers, 1.0);
  };
  double cores = 1e-6;  // Against rounding down a sum of thirds.
  for (size_t core = 0, left = own.cores.count(); left > 0; ++core) {
    if (!own.cores[core]) continue;
    --left;
    double sharers = 0;
    for (const MachineLimits& other : all) sharers += other.cores[core] ? 1 : 0;
    cores += 1 / std::max(sharers, 1.0);
  }
  // It takes two threads to use the time of one and a half cores.
  if (own.quota.most > 0)
    cores = std::min(cores, std::ceil(share_of(&MachineLimits::quota)));
  int64_t memory = own.memory_bytes / std::max<int64_t>(std::ssize(all), 1);
  if (own.memory_limit.most > 0) {
    memory = std::min(
        memory, static_cast<int64_t>(share_of(&MachineLimits::memory_limit)));
  }
  return {std::max(static_cast<int>(cores), 1), memory};
}

int AvailableCores() {
  const MachineLimits own = MachineLimits::OfThisProcess();
  return ShareOf(own, {&own, 1}).cores;
}

int64_t AvailableMemory() {
  static const int64_t kBytes = [] {
    const MachineLimits own = MachineLimits::OfThisProcess();
    return ShareOf(own, {&own, 1}).memory_bytes;
  }();
  return kBytes;
}

}  // namespace troupe

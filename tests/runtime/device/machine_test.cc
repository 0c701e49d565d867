#include "runtime/device/machine.h"

#include "tests/runtime/io/test_files.h"

namespace troupe {
namespace {

class CgroupTest : public FileTest {
 protected:
  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(
        std::filesystem::path(Path(path)).parent_path());
    Put(path, text + "\n");
  }

  std::pair<double, double> Limits() const {
    const MachineLimits limits = MachineLimits::Read(folder_);
    return {limits.quota.most, limits.memory_limit.most};
  }
};

TEST_F(CgroupTest, TheTightestOfVersionTwoCountsOnAnyParent) {
  EXPECT_EQ(Limits(), std::pair(0.0, 0.0));
  Write("proc/self/cgroup", "0::/job:7/step/task");
  Write("proc/self/mountinfo",
        "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
        R"(2 1 0:2 / /my\040groups rw shared:4 - cgroup2 cgroup2 rw)");
  Write("my groups/job:7/step/task/cpu.max", "max 100000");
  Write("my groups/job:7/step/task/memory.max", "max");
  EXPECT_EQ(Limits(), std::pair(0.0, 0.0));
  Write("my groups/job:7/cpu.max", "75000 50000");
  Write("my groups/job:7/memory.max", "4096000");
  Write("my groups/job:7/step/cpu.max", "400000 100000");
  Write("my groups/job:7/step/memory.max", "2048000");
  Write("my groups/job:8/memory.max", "1000");
  EXPECT_EQ(Limits(), std::pair(1.5, 2048000.0));
}

TEST_F(CgroupTest, AContainerOfVersionOneHasOnlyItsPartMounted) {
  Write(
      "proc/self/cgroup",
      "5:cpuset:/other\n4:memory:/docker/a/app\n3:cpu,cpuacct:/docker/a\n0::/");
  Write("proc/self/mountinfo",
        "1 0 0:1 /other /set rw - cgroup cgroup rw,cpuset\n"
        "2 0 0:2 /docker/a /time rw - cgroup cgroup rw,cpu,cpuacct\n"
        "3 0 0:3 /docker/a/ap /stranger rw - cgroup cgroup rw,memory\n"
        "4 0 0:3 /docker/a /memory rw - cgroup cgroup rw,memory");
  Write("time/cpu.cfs_period_us", "100000");
  Write("time/cpu.cfs_quota_us", "-1");
  Write("stranger/memory.limit_in_bytes", "1000");
  Write("memory/app/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(Limits(), std::pair(0.0, 0.0));
  Write("time/cpu.cfs_quota_us", "300000");
  Write("memory/memory.limit_in_bytes", "8192000");
  EXPECT_EQ(Limits(), std::pair(3.0, 8192000.0));
}

MachineLimits OnCores(int first, int count) {
  MachineLimits limits = {.memory_bytes = 1200};
  for (int core = first; core < first + count; ++core)
    limits.cores[core] = true;
  return limits;
}

std::pair<int, int> FirstShare(const std::vector<MachineLimits>& all) {
  const MachineShare share = ShareOf(all[0], all);
  return {share.cores, static_cast<int>(share.memory_bytes)};
}

TEST(MachineShares, OnlyThoseWhoHaveACoreDivideIt) {
  EXPECT_EQ(FirstShare({OnCores(2000, 6)}), std::pair(6, 1200));
  EXPECT_EQ(FirstShare(std::vector(3, OnCores(0, 6))), std::pair(2, 400));
  EXPECT_EQ(FirstShare(std::vector(4, OnCores(0, 2))), std::pair(1, 300));
  EXPECT_EQ(FirstShare({OnCores(0, 8), OnCores(0, 8), OnCores(8, 8)}),
            std::pair(4, 400));
}

TEST(MachineShares, OnlyThoseUnderACgroupDivideItsLimits) {
  MachineLimits limited = OnCores(0, 64);
  limited.quota = {3, 1};
  limited.memory_limit = {100, 1};
  EXPECT_EQ(FirstShare({limited}), std::pair(3, 100));
  EXPECT_EQ(FirstShare({limited, limited}), std::pair(2, 50));
  MachineLimits neighbour = limited;
  neighbour.quota.cgroup = neighbour.memory_limit.cgroup = 2;
  EXPECT_EQ(FirstShare({limited, neighbour}), std::pair(3, 100));
}

}  // namespace
}  // namespace troupe

#include "cluster/launch/device_source.h"

#include <filesystem>

#include "actors/master/membership.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/connection.h"
#include "runtime/pjrt/find_plugin.h"
#include "tests/support/opaque_device.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

TEST(DeviceSource, RanksWrapRoundTheVisibleGpus) {
  EXPECT_EQ(GpuOfRank(5, nullptr), 5);
  EXPECT_EQ(GpuOfRank(1, "7,3"), 1);
  EXPECT_EQ(GpuOfRank(2, "7, 3"), 0);
  EXPECT_EQ(GpuOfRank(3, "6"), 0);
  EXPECT_EQ(GpuOfRank(5, "GPU-8932f937,GPU-0a1b,MIG-77"), 2);
  EXPECT_EQ(GpuOfRank(2, "0,1,-1,2"), 0);
  EXPECT_EQ(GpuOfRank(2, ""), 0);
  EXPECT_EQ(GpuOfRank(2, "NoDevFiles"), 0);
}

TEST(DeviceSource, EachGpuGetsAWorkerAndTheCpuPluginOnlyOne) {
  EXPECT_EQ(WorkersForPlugin("cuda", 8), 8);
  EXPECT_EQ(WorkersForPlugin("cpu", 4), 1);
  EXPECT_EQ(DeviceSource().usual_workers(), 1);
}

TEST(DeviceSource, AChoiceGetsAnAbsolutePath) {
  EXPECT_EQ(*ParseDeviceChoice(" gpu "), "gpu");
  EXPECT_EQ(*ParseDeviceChoice("pjrt:a b.so", "/usr"), "pjrt:/usr/a b.so");
  EXPECT_EQ(*ParseDeviceChoice("pjrt:../a.so", "/usr"), "pjrt:/a.so");
  EXPECT_TRUE(FailsWith(ParseDeviceChoice("pjrt:a\n.so"), kInvalidArgument));
  EXPECT_TRUE(FailsWith(ParseDeviceChoice("GPU"), kInvalidArgument));
}

TEST(DeviceSource, EveryKindOfClusterTakesTheOption) {
  for (const std::string cluster :
       {"", "local://2", "mpi://", "troupe://head:1", "slurm://big"}) {
    EXPECT_EQ(ClusterName::Parse(cluster + "?device=gpu")->device, "gpu");
    EXPECT_EQ(ClusterName::Parse(cluster + "?device=gpu", 0, "cpu")->device,
              "cpu");
  }
  EXPECT_TRUE(
      FailsWith(ClusterName::Parse("local://?device="), kInvalidArgument));
}

TEST(DeviceSource, AFactoryDoesNotSilentlyOverruleAChoice) {
  EXPECT_TRUE(
      FailsWith(Connection::Open({.cluster = "local://?device=gpu",
                                  .device_factory = OpaqueDevice::Factory()}),
                kInvalidArgument));
}

TEST(DeviceSource, APluginIsKnownByItsFilesName) {
  pb::DeviceDescription gpu;
  gpu.set_is_accelerator(true);
  gpu.set_is_gpu(true);
  gpu.set_plugin("/node/cuda.so");
  for (const char* choice : {"", "gpu", "pjrt:/laptop/cuda.so"})
    EXPECT_TRUE(MeetsChoice(gpu, choice)) << choice;
  for (const char* choice : {"cpu", "pjrt:/node/rocm.so"})
    EXPECT_FALSE(MeetsChoice(gpu, choice)) << choice;
  EXPECT_FALSE(MeetsChoice({}, "pjrt:/folder/"));
}

TEST(FindPlugin, TheCpuPluginIsFoundOrElseNamedForPip) {
  const absl::StatusOr<std::string> path = FindCpuPlugin();
  if (path.ok()) {
    EXPECT_TRUE(std::filesystem::is_regular_file(*path)) << *path;
  } else {
    EXPECT_TRUE(FailsWith(path, kFailedPrecondition, "pip install"));
  }
}

}  // namespace
}  // namespace troupe

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "client/cli/doctor/finding.h"
#include "client/cli/output.h"
#include "cluster/launch/device_source.h"
#include "cluster/launch/worker_group.h"
#include "runtime/core/byte_count.h"
#include "runtime/data/parquet/load_arrow.h"
#include "runtime/device/machine.h"
#include "runtime/io/unicode/load_icu.h"
#include "runtime/kernels/vector/isa.h"
#include "runtime/pjrt/find_plugin.h"

namespace troupe {
namespace {

Finding ExamineCores(const MachineLimits& limits) {
  const int64_t online = sysconf(_SC_NPROCESSORS_ONLN);
  const auto allowed = static_cast<int64_t>(limits.cores.count());
  Finding finding = {
      "cores", absl::StrCat(AvailableCores(), " of the machine's ", online)};
  if (allowed < online) {
    absl::StrAppend(&finding.seen, "; the affinity mask allows ", allowed);
    finding.advice =
        "For more, give srun --cpus-per-task, or mpirun --bind-to none.";
  }
  if (limits.quota.most > 0)
    absl::StrAppend(&finding.seen, "; a cgroup allows the time of ",
                    limits.quota.most);
  if (AvailableCores() < allowed)
    finding.advice = "For more, raise the container's or the job's CPU limit.";
  return finding;
}

Finding ExamineMemory(const MachineLimits& limits) {
  if (limits.memory_limit.most == 0)
    return {"memory",
            ByteCount(limits.memory_bytes) + ", all that the machine has"};
  return {
      "memory",
      absl::StrCat(ByteCount(AvailableMemory()), " of the machine's ",
                   ByteCount(limits.memory_bytes), ", by a cgroup's limit")};
}

Finding ExamineOpenFiles() {
  constexpr rlim_t kEnough = 1024;
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  return {"open files", absl::StrCat("at most ", files.rlim_cur),
          files.rlim_cur < kEnough
              ? "A master needs one for each process of its cluster. Raise the "
                "limit with 'ulimit -n'."
              : ""};
}

Finding ExamineInstructions() {
  Finding finding = {"instruction set", "the one that Troupe was built for"};
#ifdef __x86_64__
  if (ChosenIsa() == Isa::kAvx512) {
    finding.seen = HasBfloat16Products() ? "AVX-512, with bfloat16" : "AVX-512";
  } else if (__builtin_cpu_supports("avx2")) {
    finding.seen = "AVX2";
    if (__builtin_cpu_supports("avx512f") &&
        std::getenv("TROUPE_MAX_ISA") != nullptr)
      finding.advice = "Unset TROUPE_MAX_ISA to use this processor's AVX-512.";
  }
#endif
  if (const absl::Status suits = CheckProcessor(); !suits.ok())
    return {finding.topic, "too old", std::string(suits.message()), true};
  return finding;
}

Finding ExamineDevices(std::string choice) {
  const bool is_asked_for = !choice.empty() && choice != "cpu";
  if (!is_asked_for && access("/dev/nvidiactl", F_OK) != 0)
    return {"devices", "the CPU; there is no NVIDIA driver"};
  if (!is_asked_for) choice = "gpu";
  const absl::StatusOr<DeviceSource> source = DeviceSource::Open(choice);
  if (!source.ok())
    return {"devices",
            absl::StrCat("the CPU; device=", choice, " cannot be used"),
            std::string(source.status().message()),
            is_asked_for || FindGpuPlugin().ok()};
  return {"devices", absl::StrCat("the CPU, and ",
                                  CountText(source->usual_workers(), "worker"),
                                  " on ", source->plugin())};
}

Finding ExamineOptional(const std::string& topic, const absl::Status& found) {
  return {topic, found.ok() ? "available" : "not available",
          std::string(found.message())};
}

}  // namespace

void ExamineMachine(const ClusterOptions& options, Findings& findings) {
  const MachineLimits limits = MachineLimits::OfThisProcess();
  findings.push_back(ExamineCores(limits));
  findings.push_back(ExamineMemory(limits));
  findings.push_back(ExamineOpenFiles());
  findings.push_back(ExamineInstructions());
  findings.push_back(ExamineDevices(options.device));
  findings.push_back(ExamineOptional("JAX models", FindCpuPlugin().status()));
  findings.push_back(ExamineOptional("Parquet", LoadArrow().status()));
  findings.push_back(ExamineOptional("Unicode ops", LoadIcu().status()));
}

}  // namespace troupe

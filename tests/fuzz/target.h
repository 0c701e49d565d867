// Every reader of foreign bytes, as something to fuzz. A target starts from the
// fixtures, so it runs in the repository's root, and it repairs the checksums
// of what it changes.
#ifndef TROUPE_TESTS_FUZZ_TARGET_H_
#define TROUPE_TESTS_FUZZ_TARGET_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "tests/fuzz/choices.h"

namespace troupe {

// Makes an input and returns what the reader said to it. Any answer will do but
// INTERNAL, which also stands for a result that breaks its contract.
using FuzzTarget = std::function<absl::Status(Choices&)>;

// Each is given an empty folder of its own to write in.
using FuzzTargetMaker = FuzzTarget (*)(const std::string& folder);
FuzzTarget GraphTarget(const std::string& folder);
FuzzTarget DeviceTarget(const std::string& folder);
FuzzTarget GradientTarget(const std::string& folder);
FuzzTarget ModelTarget(const std::string& folder);
FuzzTarget SnapshotTarget(const std::string& folder);
FuzzTarget CheckpointTarget(const std::string& folder);
FuzzTarget ArrayTarget(const std::string& folder);
FuzzTarget CsvTarget(const std::string& folder);
FuzzTarget ParquetTarget(const std::string& folder);
FuzzTarget TfRecordTarget(const std::string& folder);
FuzzTarget ImageTarget(const std::string& folder);
FuzzTarget SequenceExampleTarget(const std::string& folder);
FuzzTarget JsonExampleTarget(const std::string& folder);
FuzzTarget ProtoTarget(const std::string& folder);
FuzzTarget TensorTarget(const std::string& folder);
FuzzTarget SparseTarget(const std::string& folder);
FuzzTarget CompressedTarget(const std::string& folder);
FuzzTarget WavTarget(const std::string& folder);
FuzzTarget JobTarget(const std::string& folder);
FuzzTarget PartialResultsTarget(const std::string& folder);
FuzzTarget MessageTarget(const std::string& folder);
FuzzTarget PacketTarget(const std::string& folder);
FuzzTarget SavedModuleTarget(const std::string& folder);
FuzzTarget AxisListsTarget(const std::string& folder);
FuzzTarget RestTarget(const std::string& folder);
FuzzTarget RpcTarget(const std::string& folder);

inline std::map<std::string, FuzzTargetMaker> FuzzTargets() {
  return {{"graph", GraphTarget},
          {"model", ModelTarget},
          {"snapshot", SnapshotTarget},
          {"checkpoint", CheckpointTarget},
          {"array", ArrayTarget},
          {"job", JobTarget},
          {"image", ImageTarget},
          {"sequence", SequenceExampleTarget},
          {"json", JsonExampleTarget},
          {"proto", ProtoTarget},
          {"tensor", TensorTarget},
          {"sparse", SparseTarget},
          {"compressed", CompressedTarget},
          {"wav", WavTarget},
          {"message", MessageTarget},
          {"packet", PacketTarget},
          {"module", SavedModuleTarget},
          {"axes", AxisListsTarget},
          {"device", DeviceTarget},
          {"gradient", GradientTarget},
          {"csv", CsvTarget},
          {"tfrecord", TfRecordTarget},
          {"parquet", ParquetTarget},
          {"partial", PartialResultsTarget},
          {"rest", RestTarget},
          {"rpc", RpcTarget}};
}

}  // namespace troupe

#endif  // TROUPE_TESTS_FUZZ_TARGET_H_

#include "cluster/scoring/scoring_identity.h"

#include <sys/stat.h>

#include <cerrno>

#include "cluster/training/checkpoint_folder.h"
#include "runtime/core/status.h"
#include "runtime/device/file_access.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

void AddField(absl::string_view text, Crc32c& checksum) {
  checksum.Add(BytesOfValue(uint64_t{text.size()})).Add(text);
}

absl::StatusOr<uint64_t> IdentityOfModel(const Model& model) {
  Crc32c assets;
  for (const Asset& asset : model.assets) {
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind,
                            FileSystem::Local().KindOf(asset.path));
    if (kind != FileKind::kFile) continue;
    TROUPE_ASSIGN_OR_RETURN(const FileRange file, FileRange::Open(asset.path));
    assets.Add(BytesOfValue(file.size()));
    TROUPE_RETURN_IF_ERROR(AddFile(file, assets));
  }
  TROUPE_ASSIGN_OR_RETURN(const int64_t rest, ChecksumOfModel(model));
  return uint64_t{assets.Masked()} << 32 | rest;
}

uint64_t IdentityOfRequest(const pb::Job& job, const ScoringGraph& graph) {
  Crc32c checksum;
  checksum.Add(BytesOfValue(graph.batching.rows))
      .Add(BytesOfValue(graph.batching.size))
      .Add(BytesOfValue(job.seed()));
  for (const std::string& target : job.init()) AddField(target, checksum);
  pb::Job::Step step = graph.step;
  step.clear_out();
  step.clear_batches_at_once();
  AddField(step.SerializeAsString(), checksum);
  for (const ResultColumn& column : graph.columns)
    checksum.Add(BytesOfValue(column.dtype));
  return checksum.Masked();
}

}  // namespace

absl::StatusOr<ScoringIdentity> IdentityOf(const pb::Job& job,
                                           const ScoringGraph& graph) {
  ScoringIdentity identity = {.request = IdentityOfRequest(job, graph)};
  TROUPE_ASSIGN_OR_RETURN(identity.model, IdentityOfModel(graph.model));
  TROUPE_ASSIGN_OR_RETURN(identity.data, IdentityOfData(graph));
  return identity;
}

absl::StatusOr<uint64_t> IdentityOfData(const ScoringGraph& graph) {
  Crc32c checksum;
  for (const auto* sources : {&graph.data, &graph.kept}) {
    for (const InputData& data : *sources) {
      AddField(data.source->images().SerializeAsString(), checksum);
      for (const std::string& file : FilesOf(data)) {
        struct stat facts = {};
        if (stat(file.c_str(), &facts) != 0)
          return FileError(errno, "cannot look at " + file);
        AddField(file, checksum);
        for (const int64_t fact :
             {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec})
          checksum.Add(BytesOfValue(fact));
      }
    }
  }
  return checksum.Masked();
}

}  // namespace troupe

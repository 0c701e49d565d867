#include "cluster/scoring/scoring_files.h"

#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

// The ranks of a run that was killed may take a moment to go.
constexpr auto kWaitForLastRun = std::chrono::seconds(5);

// A dot hides it from the patterns by which inputs are named.
std::string HiddenName(const std::string& out, const char* suffix) {
  return absl::StrCat(".", std::filesystem::path(out).filename().string(),
                      suffix);
}

absl::Status RemoveUnfinished(const std::filesystem::path& out,
                              const FileSystem& disk) {
  const std::string folder = ParentFolder(out);
  const std::string start =
      out.filename().string() + OutputFile::kTemporaryMark;
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
  for (const std::string& name : names) {
    absl::string_view rest = name;
    if (absl::ConsumePrefix(&rest, start) &&
        std::ranges::all_of(rest, absl::ascii_isxdigit))
      TROUPE_RETURN_IF_ERROR(disk.Remove(folder + "/" + name));
  }
  return absl::OkStatus();
}

}  // namespace

std::string PartialResultsPath(const pb::Job& job) {
  const std::string& out = job.predict().out();
  return std::filesystem::path(job.has_checkpoint() ? job.checkpoint().dir()
                                                    : ParentFolder(out)) /
         HiddenName(out, ".troupe-partial");
}

absl::StatusOr<std::list<FileLock>> ClaimScoringFiles(const pb::Job& job,
                                                      const FileSystem& disk) {
  const std::string& out = job.predict().out();
  std::set<std::filesystem::path> folders;
  for (const std::string& file : {out, PartialResultsPath(job)}) {
    TROUPE_RETURN_IF_ERROR(disk.MakeFolder(ParentFolder(file)));
    TROUPE_ASSIGN_OR_RETURN(const std::string folder,
                            disk.Canonical(ParentFolder(file)));
    folders.insert(folder);
  }
  std::list<FileLock> locks;
  for (const std::filesystem::path& folder : folders) {
    TROUPE_ASSIGN_OR_RETURN(const bool is_ours,
                            locks.emplace_back(disk).Acquire(
                                folder / HiddenName(out, ".troupe-lock"),
                                FileLock::Kind::kPassingFile, kWaitForLastRun));
    if (!is_ours)
      return FailedPrecondition(
          "another run is scoring into ",
          (folder / std::filesystem::path(out).filename()).string(),
          "; stop it, or choose another name");
  }
  TROUPE_RETURN_IF_ERROR(RemoveUnfinished(out, disk));
  return locks;
}

}  // namespace troupe

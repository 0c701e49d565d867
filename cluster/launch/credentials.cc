#include "cluster/launch/credentials.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "runtime/core/status.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr char kFileName[] = "credentials.pem";
constexpr off_t kMaxFileBytes = 1 << 20;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string HomeFolder() {
  if (!Variable("HOME").empty()) return Variable("HOME");
  std::array<char, 4096> text{};
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(geteuid(), &entry, text.data(), text.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

absl::StatusOr<fs::path> CredentialsFolder() {
  if (const fs::path folder = Variable("TROUPE_CREDENTIALS"); !folder.empty())
    return folder;
  if (const fs::path config = Variable("XDG_CONFIG_HOME"); config.is_absolute())
    return config / "troupe";
  if (const fs::path home = HomeFolder(); !home.empty())
    return home / ".config/troupe";
  return Unauthenticated(
      "there is no home folder for credentials; set TROUPE_CREDENTIALS to a "
      "folder");
}

// The file appears whole or not at all, and the first to be linked stays.
absl::Status MakeFileIfMissing(const fs::path& path, const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(path));
  if (exists) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const std::string text,
                          TlsContext::MakeCredentials());
  TROUPE_RETURN_IF_ERROR(disk.MakeFolder(path.parent_path(), S_IRWXU));
  OutputFile draft(path, disk, S_IRUSR | S_IWUSR);
  draft.Append(text);
  TROUPE_RETURN_IF_ERROR(draft.Finish());
  const absl::StatusOr<bool> linked =
      disk.HardLink(draft.temporary_path(), path);
  if (absl::IsAlreadyExists(linked.status())) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(linked.status());
  if (!*linked) return Unimplemented("its file system has no hard links");
  return disk.SyncFolder(path.parent_path());
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) {
    if (errno != ENOENT)
      return Unauthenticated("cannot read the credentials ", path, ": ",
                             std::strerror(errno));
    return Unauthenticated("there are no credentials at ", path,
                           "; copy the cluster's file there, or set "
                           "TROUPE_CREDENTIALS to the folder of a copy");
  }
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    return Unauthenticated(
        "other users have access to the credentials; run: chmod 600 ", path);
  if (facts.st_size > kMaxFileBytes)
    return Unauthenticated(path, " is too large to hold credentials");
  const absl::StatusOr<Tensor> bytes = ReadWholeFile(path);
  if (!bytes.ok())
    return Unauthenticated("cannot read the credentials: ",
                           bytes.status().message());
  return std::string(bytes->raw(), bytes->bytes());
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TlsContext>> LoadCredentials(
    const ClusterOptions& options, IfMissing if_missing,
    const FileSystem& disk) {
  if (options.insecure || Variable("TROUPE_INSECURE") == "1") return nullptr;
  TROUPE_ASSIGN_OR_RETURN(const fs::path folder, CredentialsFolder());
  const fs::path path = folder / kFileName;
  if (if_missing == IfMissing::kMake) {
    if (const absl::Status made = MakeFileIfMissing(path, disk); !made.ok())
      return Unauthenticated(
          "cannot make credentials in ", folder.string(), ": ", made.message(),
          "; set TROUPE_CREDENTIALS to a folder that you can write");
  }
  TROUPE_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return TlsContext::Create(text, path);
}

}  // namespace troupe

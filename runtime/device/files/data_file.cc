#include "runtime/device/files/data_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "runtime/core/status.h"

namespace troupe {
namespace {

DataFile::Stamp StampOf(const struct stat& facts) {
  // The time is only compared, so it may wrap.
  return {facts.st_size,
          static_cast<int64_t>(static_cast<uint64_t>(facts.st_mtim.tv_sec) *
                                   1'000'000'000 +
                               facts.st_mtim.tv_nsec)};
}

}  // namespace

absl::Status FileError(int error, const std::string& context) {
  absl::Status status = absl::ErrnoToStatus(error, context);
  if (error == ENOENT || !absl::IsNotFound(status)) return status;
  return FailedPrecondition(status.message());
}

absl::Status FileHasChanged() {
  return FailedPrecondition(
      "the file has changed while it was in use, or differs between hosts; "
      "leave a job's data as it is until the job ends, and a model until it is "
      "loaded");
}

absl::StatusOr<DataFile> DataFile::Open(const std::string& path) {
  DataFile file;
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file.descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file.descriptor_ < 0) return FileError(errno, "cannot open " + path);
  struct stat facts {};
  if (fstat(file.descriptor_, &facts) != 0)
    return FileError(errno, "cannot read " + path);
  if (!S_ISREG(facts.st_mode))
    return InvalidArgument(path, " is not a regular file");
  file.stamp_ = StampOf(facts);
  return file;
}

DataFile::~DataFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status DataFile::Read(int64_t offset, absl::Span<char> to) const {
  while (!to.empty()) {
    const ssize_t count = pread(descriptor_, to.data(), to.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError(errno, "cannot read the file");
    if (count == 0) return FileHasChanged();
    to.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

bool DataFile::ReadIfCached(int64_t offset, absl::Span<char> to) const {
  const iovec target = {to.data(), to.size()};
  return preadv2(descriptor_, &target, 1, offset, RWF_NOWAIT) == std::ssize(to);
}

absl::StatusOr<std::string> DataFile::ReadStart(int64_t most) const {
  std::string start(std::min(most, bytes()), '\0');
  TROUPE_RETURN_IF_ERROR(Read(0, absl::MakeSpan(start)));
  return start;
}

absl::StatusOr<DataFile::Stamp> DataFile::StampNow() const {
  struct stat facts {};
  if (fstat(descriptor_, &facts) != 0)
    return FileError(errno, "cannot read the file");
  return StampOf(facts);
}

absl::Status DataFile::CheckUnchanged(const Stamp& stamp) const {
  TROUPE_ASSIGN_OR_RETURN(const Stamp now, StampNow());
  return now == stamp ? absl::OkStatus() : FileHasChanged();
}

}  // namespace troupe

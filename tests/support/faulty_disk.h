// A file system that fails or stops at any one of its calls.
#ifndef TROUPE_TESTS_SUPPORT_FAULTY_DISK_H_
#define TROUPE_TESTS_SUPPORT_FAULTY_DISK_H_

#include <gtest/gtest.h>

#include <cerrno>
#include <functional>
#include <map>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/io/file_system.h"

namespace troupe {

enum class DiskFault {
  kNone,
  kError,      // The call fails, and later ones work.
  kLostReply,  // The same, but the call has had its effect, as may be on NFS.
  kKill,       // Neither the call nor any later one has an effect.
};

// For one thread at a time.
class FaultyDisk final : public FileSystem {
 public:
  // Calls that always fail, and their errno.
  using Lacks = std::map<FileCall, int>;

  // The first call is number 1.
  explicit FaultyDisk(Lacks lacks = {}, DiskFault fault = DiskFault::kNone,
                      int at = 0)
      : lacks_(std::move(lacks)), fault_(fault), at_(at) {}

  bool has_failed() const {
    return fault_ != DiskFault::kNone && calls_ >= at_;
  }
  int warnings() const { return warnings_; }

 private:
  int Perform(FileCall call,
              absl::FunctionRef<bool()> system_call) const override {
    // The other faults show something new only at a call that changes a file.
    const bool counts = fault_ == DiskFault::kError ||
                        (call != FileCall::kLook && call != FileCall::kList &&
                         call != FileCall::kSync && call != FileCall::kClose);
    const bool fails = (counts && ++calls_ == at_) ||
                       (fault_ == DiskFault::kKill && has_failed());
    // No descriptor is to leak.
    if (fails && (call == FileCall::kClose ||
                  (fault_ == DiskFault::kLostReply && call != FileCall::kOpen &&
                   !lacks_.contains(call))))
      system_call();
    if (fails) return EIO;
    if (lacks_.contains(call)) return lacks_.at(call);
    // Only a loss of power could show a sync, and thousands would be slow.
    return call == FileCall::kSync ? 0 : FileSystem::Perform(call, system_call);
  }

  void Warn(const absl::Status& /*status*/) const override { ++warnings_; }

  const Lacks lacks_;
  const DiskFault fault_;
  const int at_;
  mutable int calls_ = 0;
  mutable int warnings_ = 0;
};

// Like FAT and many network shares.
inline FaultyDisk::Lacks NoLinks() {
  return {{FileCall::kHardLink, EPERM}, {FileCall::kSymbolicLink, EPERM}};
}

struct FaultWalk {
  std::function<void()> prepare;  // Puts the files as they are before a save.
  std::function<absl::Status(const FileSystem&)> save;
  std::function<void(bool succeeded)> check;
  FaultyDisk::Lacks lacks;
};

// Runs the save with each kind of fault at each of its calls, and with none.
// Every fault must come out as an error or a warning.
inline void WalkFaults(const FaultWalk& walk) {
  for (const DiskFault fault :
       {DiskFault::kError, DiskFault::kLostReply, DiskFault::kKill}) {
    for (int at = 1; !testing::Test::HasFailure(); ++at) {
      SCOPED_TRACE(absl::StrCat("fault ", static_cast<int>(fault), " at ", at));
      walk.prepare();
      const FaultyDisk disk(walk.lacks, fault, at);
      const absl::Status status = walk.save(disk);
      EXPECT_EQ(!status.ok() || disk.warnings() > 0, disk.has_failed())
          << status;
      walk.check(status.ok());
      if (disk.has_failed()) continue;
      EXPECT_TRUE(at > 1 || fault != DiskFault::kError)
          << "the save does not use the file system it is given";
      break;
    }
  }
}

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_FAULTY_DISK_H_

#include "cluster/jobs/job_store.h"

#include <gmock/gmock.h>
#include <sqlite3.h>

#include <map>

#include "tests/runtime/io/test_files.h"
#include "tests/support/faulty_disk.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

// While it lives, SQLite's files fail or stop at their Nth write or sync.
class FaultyVfs {
 public:
  FaultyVfs(DiskFault fault, int at) : fault_(fault), at_(at) {
    shim_ = {*real_, this};
    shim_.vfs.zName = "faulty";
    shim_.vfs.xOpen = &Open;
    sqlite3_vfs_register(&shim_.vfs, /*makeDflt=*/1);
  }
  ~FaultyVfs() {
    sqlite3_vfs_unregister(&shim_.vfs);
    sqlite3_vfs_register(real_, /*makeDflt=*/1);
  }

  bool has_failed() const { return calls_ >= at_; }

 private:
  // SQLite hands back a pointer to the first member of each of these.
  struct Shim {
    sqlite3_vfs vfs;
    FaultyVfs* owner;
  };
  struct Methods {
    sqlite3_io_methods faulty;
    const sqlite3_io_methods* real;
    FaultyVfs* owner;
  };

  static int Open(sqlite3_vfs* vfs, const char* name, sqlite3_file* file,
                  int flags, int* given) {
    FaultyVfs& self = *reinterpret_cast<Shim*>(vfs)->owner;
    const int outcome = self.real_->xOpen(self.real_, name, file, flags, given);
    if (outcome != SQLITE_OK) return outcome;
    Methods& methods = self.methods_[file->pMethods] = {*file->pMethods,
                                                        file->pMethods, &self};
    methods.faulty.xWrite = &Write;
    methods.faulty.xSync = &Sync;
    file->pMethods = &methods.faulty;
    return outcome;
  }

  static int Write(sqlite3_file* file, const void* bytes, int size,
                   sqlite3_int64 offset) {
    const auto& methods = *reinterpret_cast<const Methods*>(file->pMethods);
    return methods.owner->Perform(
        [&] { return methods.real->xWrite(file, bytes, size, offset); });
  }

  static int Sync(sqlite3_file* file, int /*flags*/) {
    return reinterpret_cast<const Methods*>(file->pMethods)->owner->Perform([] {
      return SQLITE_OK;
    });
  }

  int Perform(absl::FunctionRef<int()> call) {
    if (++calls_ < at_ || (calls_ > at_ && fault_ != DiskFault::kKill))
      return call();
    if (fault_ == DiskFault::kLostReply) call();
    return SQLITE_IOERR;
  }

  const DiskFault fault_;
  const int at_;
  int calls_ = 0;
  sqlite3_vfs* const real_ = sqlite3_vfs_find(nullptr);
  Shim shim_ = {};
  std::map<const sqlite3_io_methods*, Methods> methods_;
};

using JobStoreTest = FileTest;

TEST_F(JobStoreTest, EveryChangeIsWholeAndNoneThatSucceededIsLost) {
  // The first job's note after each change. They span several pages.
  const std::vector<std::string> notes = {"no job", std::string(9000, 'a'),
                                          std::string(9000, 'b')};
  int done = 0;
  const auto change = [&]() -> absl::Status {
    done = 0;
    TROUPE_ASSIGN_OR_RETURN(const auto store, JobStore::Open(Path("jobs")));
    pb::JobRecord record;
    record.set_note(notes[1]);
    TROUPE_RETURN_IF_ERROR(store->Add(record));
    done = 1;
    record.set_note(notes[2]);
    TROUPE_RETURN_IF_ERROR(store->Update(record));
    done = 2;
    return absl::OkStatus();
  };
  for (const DiskFault fault :
       {DiskFault::kError, DiskFault::kLostReply, DiskFault::kKill}) {
    int at = 0;
    for (bool has_failed = true; has_failed;) {
      SCOPED_TRACE(
          absl::StrCat("fault ", static_cast<int>(fault), " at ", ++at));
      Clear();
      {
        FaultyVfs vfs(fault, at);
        const absl::Status status = change();
        has_failed = vfs.has_failed();
        ASSERT_EQ(status.ok(), !has_failed) << status;
        if (has_failed) {
          EXPECT_THAT(status.ToString(), testing::HasSubstr(Path("jobs")));
        }
      }
      ASSERT_OK_AND_ASSIGN(const auto store, JobStore::Open(Path("jobs")));
      ASSERT_OK_AND_ASSIGN(const auto records, store->List());
      ASSERT_LE(records.size(), 1);
      ASSERT_THAT(records.empty() ? notes[0] : records[0].note(),
                  testing::AnyOf(notes[done], notes[std::min(done + 1, 2)]));
    }
    EXPECT_GT(at, 20);
  }
}

}  // namespace
}  // namespace troupe

// The files of jobs and clusters, with a fault at each call that writes them.
#include <gmock/gmock.h>

#include "cluster/jobs/state_folder.h"
#include "cluster/launch/credentials.h"
#include "cluster/slurm/slurm_folder.h"
#include "cluster/training/checkpoint_folder.h"
#include "cluster/training/prepare/job_data.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/crc32c.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/faulty_disk.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using testing::AnyOf;
using testing::ElementsAre;

class CheckpointFolderTest : public FileTest {
 protected:
  CheckpointFolderTest() {
    job_.set_batch_size(4);
    job_.mutable_checkpoint()->set_dir(Path("saved"));
    job_.mutable_checkpoint()->set_keep(2);
    UseModel("graph.pbtxt", "node { name: 'a' op: 'NoOp' }\n");
  }

  void UseModel(const std::string& name, const std::string& bytes,
                const std::vector<std::string>& tags = {}) {
    model_ = ReadModel(Put(name, bytes), tags).value();
  }

  absl::StatusOr<std::unique_ptr<CheckpointFolder>> Open(
      const FileSystem& disk) const {
    return CheckpointFolder::Open(
        job_, model_, {100}, [](const std::string&) {}, disk);
  }

  // Resumes, as a job does, and saves `step`.
  absl::Status Save(int64_t step, const FileSystem& disk = FaultyDisk()) const {
    TROUPE_ASSIGN_OR_RETURN(const auto folder, Open(disk));
    TROUPE_RETURN_IF_ERROR(folder->ReadNewest().status());
    TROUPE_RETURN_IF_ERROR(folder->StartWriting(
        {step, {{"value", TensorSource::Of(Tensor::Scalar(step * 7))}}}));
    return folder->Finish();
  }

  absl::StatusOr<int64_t> NewestStep() const {
    const FaultyDisk disk;
    TROUPE_ASSIGN_OR_RETURN(const auto folder, Open(disk));
    TROUPE_ASSIGN_OR_RETURN(const auto newest, folder->ReadNewest());
    if (!newest) return 0;
    EXPECT_EQ(newest->tensors.at("value").ReadAll()->scalar<int64_t>(),
              newest->step * 7);
    return newest->step;
  }

  void PutHeader(const std::vector<int64_t>& header) const {
    CheckpointWriter writer(Path("saved/step-000000001"));
    ASSERT_OK(writer.Add("troupe/job", Tensor::Vector(header)));
    ASSERT_OK(writer.Add("value", Tensor::Scalar(int64_t{7})));
    ASSERT_OK(writer.Finish());
  }

  pb::Job job_;
  Model model_;
};

TEST_F(CheckpointFolderTest, NoFaultInSavingOrPruningLosesTheNewest) {
  for (const bool over_damaged : {false, true}) {
    WalkFaults({[&] {
                  fs::remove_all(Path("saved"));
                  ASSERT_OK(Save(1));
                  ASSERT_OK(Save(2));
                  if (over_damaged) Put("saved/step-000000003.index", "cut");
                },
                [&](const FileSystem& disk) { return Save(3, disk); },
                [&](bool saved) {
                  EXPECT_THAT(NewestStep().value(), AnyOf(3, saved ? 3 : 2));
                  EXPECT_OK(CheckpointReader::Open(Path("saved/step-000000002"))
                                .value()
                                .Verify());
                  ASSERT_OK(Save(4));
                  ASSERT_OK(Save(5));
                  EXPECT_THAT(*FileSystem::Local().List(Path("saved")),
                              ElementsAre("step-000000004.data-00000-of-00001",
                                          "step-000000004.index",
                                          "step-000000005.data-00000-of-00001",
                                          "step-000000005.index"));
                }});
  }
}

TEST_F(CheckpointFolderTest, AFolderThatCannotBeListedOrLockedIsRefused) {
  ASSERT_OK(Save(9));
  EXPECT_TRUE(FailsWith(Save(1, FaultyDisk({{FileCall::kList, EIO}})), kUnknown,
                        "cannot list the folder " + Path("saved")));
  EXPECT_TRUE(FailsWith(Save(1, FaultyDisk({{FileCall::kLock, ENOLCK}})),
                        kFailedPrecondition, "cannot lock " + Path("saved")));
  EXPECT_EQ(NewestStep().value(), 9);
}

TEST_F(CheckpointFolderTest, ALaterStepGoesOnlyIfItIsDamaged) {
  ASSERT_OK(Save(9));
  ASSERT_OK(Save(1));
  EXPECT_EQ(NewestStep().value(), 9);
  Put("saved/step-000000009.index", "cut");
  ASSERT_OK(Save(2));
  EXPECT_FALSE(fs::exists(Path("saved/step-000000009.index")));
}

TEST_F(CheckpointFolderTest, TheHeaderOfVersion2IsFixed) {
  job_.set_keep_last_batch(true);
  job_.set_seed(5);
  Crc32c words;
  for (const std::string word :
       {"node", "{", "name", "\"a", "op", "\"NoOp", "}"})
    words.Add(BytesOfValue(uint64_t{word.size()})).Add(word);
  const std::string binary = model_.meta_graph.graph_def().SerializeAsString();
  for (const uint32_t checksum :
       {words.Masked(), Crc32c().Add(binary).Masked()}) {
    fs::remove_all(Path("saved"));
    ASSERT_OK(Save(1));
    ASSERT_OK_AND_ASSIGN(const auto reader,
                         CheckpointReader::Open(Path("saved/step-000000001")));
    EXPECT_THAT(Values<int64_t>(*reader.Read("troupe/job")),
                ElementsAre(2, 1, checksum, 100, 4, 1, 5, 1));
    UseModel("graph.pb", binary);
  }
  job_.set_keep_last_batch(false);
  EXPECT_TRUE(
      FailsWith(NewestStep(), kFailedPrecondition, "keep_last_batch: true"));
}

TEST_F(CheckpointFolderTest, Version1ResumesAndALaterOneIsRefused) {
  const int64_t checksum =
      Crc32c().Add(model_.meta_graph.graph_def().SerializeAsString()).Masked();
  PutHeader({1, 1, checksum, 100, 4, 1, 0});
  EXPECT_EQ(NewestStep().value(), 1);
  job_.set_keep_last_batch(true);
  EXPECT_TRUE(
      FailsWith(NewestStep(), kFailedPrecondition, "keep_last_batch: false"));
  PutHeader({1, 1, checksum + 1, 100, 4, 1, 0});
  EXPECT_TRUE(FailsWith(NewestStep(), kFailedPrecondition, "another model"));
  PutHeader({4, 1});
  EXPECT_TRUE(FailsWith(NewestStep(), kFailedPrecondition, "has format 4"));
}

TEST_F(CheckpointFolderTest, ATextModelIsTheSameHoweverItIsSaved) {
  ASSERT_OK(Save(1));
  for (const char* text :
       {"# Mine.\r\nnode: {\r\n\tname: \"\\141\",\r\n op: “NoOp” }",
        "\xEF\xBB\xBFnode{name:'a' op:'NoOp'}"}) {
    UseModel("moved.pbtxt", text);
    EXPECT_OK(NewestStep());
  }
  UseModel("graph.pbtxt", "node { name: 'b' op: 'NoOp' }\n");
  EXPECT_TRUE(FailsWith(NewestStep(), kFailedPrecondition, "another model"));
}

TEST_F(CheckpointFolderTest, EachGraphOfASavedModelIsAnotherModel) {
  const std::string text =
      "meta_graphs { meta_info_def { tags: 'serve' } } "
      "meta_graphs { meta_info_def { tags: 'train' } }";
  UseModel("saved_model.pbtxt", text);
  ASSERT_OK(Save(1));
  UseModel("saved_model.pbtxt", text, {"serve"});
  EXPECT_OK(NewestStep());
  UseModel("saved_model.pbtxt", text, {"train"});
  EXPECT_TRUE(FailsWith(NewestStep(), kFailedPrecondition, "another model"));
}

using ClusterFilesTest = FileTest;

TEST_F(ClusterFilesTest, APatternMatchesAllItsFilesOrFails) {
  for (const char* folder :
       {"run [2]/a/x", "run [2]/b/x", "run [2]/c", "run [2]/.d/x"})
    fs::create_directories(Path(folder));
  const std::vector<std::string> wanted = {Put("run [2]/a/x/1.npy", ""),
                                           Put("run [2]/a/x/2.npy", ""),
                                           Put("run [2]/b/x/1.npy", "")};
  for (const char* other : {"a/x/3.npy", "a/x/1.npz", ".d/x/1.npy", "file"})
    Put(absl::StrCat("run [2]/", other), "");
  absl::StatusOr<std::vector<std::string>> found;
  WalkFaults({[] {},
              [&](const FileSystem& disk) {
                found = FilesMatching(Path("run [2]/*/x/[12].np[y]"), disk);
                return found.status();
              },
              [&](bool listed) {
                if (listed) {
                  EXPECT_EQ(*found, wanted);
                }
              }});
  EXPECT_THAT(*FilesMatching(wanted[0]), ElementsAre(wanted[0]));
  EXPECT_TRUE(
      FailsWith(FilesMatching(Path("none/*")), kNotFound, "no file matches"));
}

TEST_F(ClusterFilesTest, AStateFolderKeepsAClaimedModelWhole) {
  std::string model;
  const auto submit = [&](const FileSystem& disk) {
    TROUPE_ASSIGN_OR_RETURN(const auto state,
                            StateFolder::Open(Path("state"), disk));
    TROUPE_RETURN_IF_ERROR(state->RemoveModelsExcept({1}));
    pb::UploadRequest part;
    part.set_path("variables/data");
    for (const char* piece : {"first ", "second"}) {
      part.set_contents(piece);
      part.set_ends_file(part.upload() != 0);
      TROUPE_ASSIGN_OR_RETURN(const uint64_t upload, state->Receive(5, part));
      part.set_upload(upload);
    }
    model = state->ModelFolder(part.upload());
    state->LogOf(1).Add("submitted");
    return state->Claim(5, part.upload());
  };
  WalkFaults(
      {[&] {
         Clear();
         for (const char* name : {"1", "2"})
           ASSERT_OK(WriteFile(Path("state/job-models/") + name + "/graph",
                               {name}, FaultyDisk()));
       },
       submit,
       [&](bool claimed) {
         if (claimed) {
           EXPECT_EQ(Contents(model + "/variables/data"), "first second");
         }
         ASSERT_OK_AND_ASSIGN(const auto next,
                              StateFolder::Open(Path("state")));
         ASSERT_OK(next->RemoveModelsExcept({1}));
         EXPECT_THAT(*FileSystem::Local().ListTree(Path("state/job-models")),
                     ElementsAre("1/graph"));
       }});
  EXPECT_TRUE(FailsWith(
      StateFolder::Open(Path("state"), FaultyDisk({{FileCall::kLock, ENOSYS}})),
      kFailedPrecondition, "master.lock"));
}

TEST_F(ClusterFilesTest, ASlurmJobKeepsItsModelUntilItsEndIsRecorded) {
  pb::JobRecord running;
  running.set_name("job");
  running.set_state(pb::JobRecord::RUNNING);
  pb::JobRecord ended = running;
  ended.set_state(pb::JobRecord::SUCCEEDED);
  WalkFaults(
      {[&] {
         Clear();
         const FaultyDisk disk;
         const SlurmFolder folder(Path("job-a"), disk);
         ASSERT_OK(folder.Announce(running));
         ASSERT_OK(folder.RequestCancel(true));
         ASSERT_OK(WriteFile(folder.model_path() + "/graph", {"g"}, disk));
       },
       [&](const FileSystem& disk) {
         const SlurmFolder folder(Path("job-a"), disk);
         TROUPE_ASSIGN_OR_RETURN(const pb::JobRecord read, folder.Read());
         EXPECT_TRUE(read.cancel_requested());
         TROUPE_RETURN_IF_ERROR(folder.RequestCancel(false));
         return folder.Announce(ended);
       },
       [&](bool announced) {
         ASSERT_OK_AND_ASSIGN(const pb::JobRecord read,
                              SlurmFolder(Path("job-a")).Read());
         if (read.state() == ended.state()) return;
         EXPECT_FALSE(announced);
         EXPECT_EQ(read.state(), running.state());
         EXPECT_EQ(Contents(Path("job-a/model/graph")), "g");
       }});
}

TEST_F(ClusterFilesTest, ASlurmIdLeadsToTheOldJobOrTheNew) {
  WalkFaults({[&] {
                Clear();
                for (const char* name : {"job-old", "job-new"}) {
                  fs::create_directory(Path(name));
                  ASSERT_OK(
                      SlurmFolder(Path(name), FaultyDisk()).LinkIfUnknown(7));
                }
                EXPECT_EQ(fs::read_symlink(Path("7")), "job-old");
              },
              [&](const FileSystem& disk) {
                return SlurmFolder(Path("job-new"), disk).LinkAs(7);
              },
              [&](bool linked) {
                EXPECT_THAT(fs::read_symlink(Path("7")).string(),
                            AnyOf("job-new", linked ? "" : "job-old"));
              }});
}

TEST_F(ClusterFilesTest, CredentialsAppearWholeAndPrivateOrNotAtAll) {
  setenv("TROUPE_CREDENTIALS", Path("a/b").c_str(), 1);
  const std::string path = Path("a/b/credentials.pem");
  WalkFaults({[&] { Clear(); },
              [&](const FileSystem& disk) {
                return LoadCredentials({}, IfMissing::kMake, disk).status();
              },
              [&](bool made) {
                if (!made && !fs::exists(path)) return;
                EXPECT_OK(LoadCredentials({}, IfMissing::kFail));
                EXPECT_EQ(fs::status(Path("a/b")).permissions(),
                          fs::perms::owner_all);
              }});
  unsetenv("TROUPE_CREDENTIALS");
}

}  // namespace
}  // namespace troupe

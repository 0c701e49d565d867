// `troupe predict`, which makes a scoring job of its flags.
#include <algorithm>
#include <csignal>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/job_reports.h"
#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "cluster/jobs/run/foreground.h"
#include "cluster/training/prepare/job.h"
#include "runtime/core/status.h"
#include "runtime/data/parquet/parquet_folder.h"
#include "runtime/io/file_system.h"

namespace troupe {
namespace {

struct PredictFlags {
  std::string model;
  std::vector<std::string> tags;
  std::vector<std::string> init;
  std::string signature;
  std::vector<std::string> feeds;
  std::vector<std::string> columns;
  std::vector<std::string> arrays;
  std::vector<std::string> fetches;
  std::vector<std::string> keep;
  std::string out;
  std::optional<int> batch_size;
  std::optional<int> replicas;
  std::optional<int> min_replicas;
  int64_t seed = 0;
};

// Of "NAME=VALUE", or of "VALUE", whose name is empty.
std::pair<std::string, std::string> NameAndValue(const std::string& flag) {
  if (!absl::StrContains(flag, '=')) return {"", flag};
  return absl::StrSplit(flag, absl::MaxSplits('=', 1));
}

absl::Status SetSource(const std::string& path, pb::Job::Input& input) {
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind,
                          FileSystem::Local().KindOf(path));
  bool is_images = false;
  if (kind == FileKind::kFolder) {
    TROUPE_ASSIGN_OR_RETURN(const auto parts,
                            ListParquetFolder(path, FileSystem::Local()));
    is_images = parts.empty();
  }
  *(is_images ? input.mutable_images() : input.mutable_file()) = path;
  return absl::OkStatus();
}

// A lone feed is meant without being named.
absl::StatusOr<pb::Job::Input*> SourceNamed(const std::string& name,
                                            const char* flag,
                                            pb::Job::Step& step) {
  if (name.empty() && step.input_size() == 1) return step.mutable_input(0);
  for (auto* sources : {step.mutable_input(), step.mutable_keep()}) {
    const auto found = std::ranges::find(*sources, name, &pb::Job::Input::name);
    if (found != sources->end()) return &*found;
  }
  if (name.empty())
    return InvalidArgument(flag, " must start with NAME=, to say which feed");
  return InvalidArgument(flag, " names '", name, "', but no --feed does");
}

absl::Status AddSources(const PredictFlags& flags, pb::Job::Step& step) {
  for (const std::string& feed : flags.feeds) {
    const auto [name, path] = NameAndValue(feed);
    pb::Job::Input& input = *step.add_input();
    input.set_name(name);
    TROUPE_RETURN_IF_ERROR(SetSource(path, input));
  }
  for (const std::string& keep : flags.keep) {
    const auto [name, value] = NameAndValue(keep);
    pb::Job::Input& input = *step.add_keep();
    input.set_name(name.empty() ? value : name);
    if (!name.empty()) TROUPE_RETURN_IF_ERROR(SetSource(value, input));
  }
  for (const std::string& columns : flags.columns) {
    const auto [name, list] = NameAndValue(columns);
    TROUPE_ASSIGN_OR_RETURN(pb::Job::Input * input,
                            SourceNamed(name, "--columns", step));
    for (const absl::string_view column : absl::StrSplit(list, ','))
      input->add_column(std::string(column));
  }
  for (const std::string& array : flags.arrays) {
    const auto [name, member] = NameAndValue(array);
    TROUPE_ASSIGN_OR_RETURN(pb::Job::Input * input,
                            SourceNamed(name, "--array", step));
    input->set_array(member);
  }
  return absl::OkStatus();
}

absl::StatusOr<pb::Job> JobOfFlags(const PredictFlags& flags,
                                   const ClusterOptions& cluster) {
  if (flags.feeds.empty())
    return InvalidArgument(
        "give the rows to score, as in --feed x=rows.npy; 'troupe inspect' "
        "lists a model's inputs");
  if (flags.out.empty())
    return InvalidArgument(
        "name a file for the results, as in --out scores.csv");
  if (flags.batch_size.value_or(1) < 1)
    return InvalidArgument("--batch-size must be 1 or more");
  pb::Job job;
  job.set_model(flags.model);
  job.mutable_tags()->Add(flags.tags.begin(), flags.tags.end());
  job.mutable_init()->Add(flags.init.begin(), flags.init.end());
  job.set_batch_size(flags.batch_size.value_or(0));
  job.set_seed(flags.seed);
  if (flags.replicas) job.set_replicas(*flags.replicas);
  if (flags.min_replicas) job.set_min_replicas(*flags.min_replicas);
  pb::Job::Step& step = *job.mutable_predict();
  step.set_signature(flags.signature);
  step.mutable_fetch()->Add(flags.fetches.begin(), flags.fetches.end());
  step.set_out(flags.out);
  TROUPE_RETURN_IF_ERROR(AddSources(flags, step));
  return CompleteJob(std::move(job), cluster);
}

absl::StatusOr<std::optional<JobProgress>> ScoreWithBar(
    const CommonFlags& common, const PredictFlags& flags) {
  // Every MPI rank gets the signal, and must live until rank 0 has saved.
  Interruption interruption;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes becomes an error.
  ProgressBar bar;
  return RunInForeground(
      JobOfFlags(flags, common.cluster), common.cluster,
      {.stop = &interruption.token(),
       .on_progress = [&](const JobProgress& now) { bar.Update(now); },
       .on_log = [&](const std::string& line) { bar.Log(line); }});
}

// The user wrote no job, and so knows none of its fields.
absl::Status InTermsOfFlags(const absl::Status& error) {
  const std::string field = BlamedField(error);
  if (field.empty()) return error;
  std::string text(absl::StripPrefix(error.message(), field + ": "));
  if (field.ends_with("replicas") || field == "split" || field == "device")
    text = absl::StrCat("--", absl::StrReplaceAll(field, {{"_", "-"}}), ": ",
                        text);
  return absl::Status(error.code(),
                      absl::StrReplaceAll(text, {{R"(column: ["a", "b"])",
                                                  "--columns NAME=a,b"}}));
}

absl::Status Predict(const CommonFlags& common, const PredictFlags& flags) {
  const absl::StatusOr<std::optional<JobProgress>> result =
      ScoreWithBar(common, flags);
  if (!result.ok()) return InTermsOfFlags(result.status());
  if (!result->has_value()) return absl::OkStatus();
  if (common.json) {
    PrintJson(ToJson(**result));
  } else {
    PrintJobResult(**result);
  }
  // A script that goes on would find no file, or an old one.
  return (*result)->stopped ? Cancelled(flags.out, " was not written")
                            : absl::OkStatus();
}

}  // namespace

void AddPredictCommand(CommandLine& command_line) {
  const auto own = std::make_shared<PredictFlags>();
  command_line
      .Add("predict", "Score every row of a file, and write the results",
           "troupe predict model --feed x=rows.csv --columns age,income --keep "
           "id --out scores.csv",
           [own](const CommonFlags& common) { return Predict(common, *own); })
      .Flag("MODEL", own->model,
            "A SavedModel folder, or a GraphDef file, binary or text")
      .Flag(
          "--feed", own->feeds,
          "NAME=FILE: an input, and an array, table, file of records, pattern "
          "or folder of images. FILE alone feeds all other inputs")
      .Flag("--columns", own->columns,
            "NAME=A,B: the columns of a table that make up that feed")
      .Flag("--array", own->arrays,
            "NAME=ARRAY: the array of a .npz file for that feed")
      .Flag("--keep", own->keep,
            "A column of the first feed to copy to the results, 'path' for the "
            "names of its images, or NAME=FILE")
      .Flag("--out", own->out,
            "The file for the results: .npy, .npz, .csv, .tsv or .parquet")
      .Flag("--signature", own->signature,
            "A SavedModel's signature; by default serving_default")
      .Flag("--fetch", own->fetches,
            "A signature's output or a tensor; by default all the outputs")
      .Flag("--tag", own->tags,
            "A tag of the SavedModel's graph; by default serve")
      .Flag("--init", own->init,
            "A node to run once beforehand, such as a GraphDef's initializer")
      .Flag("--batch-size", own->batch_size,
            "The rows that are scored together; by default 32 to 1024, by "
            "their size")
      .Flag("--replicas", own->replicas,
            "How many copies of the model share the work; by default 1")
      .Flag("--min-replicas", own->min_replicas,
            "Go on with as few as this while workers are missing")
      .Flag("--seed", own->seed, "For the model's random ops that have none")
      .Split()
      .Device()
      .MemoryLimit();
}

}  // namespace troupe

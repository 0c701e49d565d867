// The targets that read checkpoints, arrays and jobs.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <filesystem>
#include <vector>

#include "cluster/jobs/any_job.h"
#include "cluster/jobs/job_paths.h"
#include "cluster/training/prepare/job.h"
#include "runtime/data/archive.h"
#include "runtime/data/array_file.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/checkpoint/sorted_table.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"

namespace troupe {
namespace {

namespace io = google::protobuf::io;

std::string TextOf(const Tensor& bytes) { return {bytes.raw(), bytes.bytes()}; }

// Changes a byte of a table's first block or of its list of blocks, or else
// its footer.
void MutateTableFile(Choices& choices, std::string& file) {
  constexpr int kFooterBytes = 48;
  constexpr int kTrailerBytes = 5;
  io::CodedInputStream footer(
      reinterpret_cast<const uint8_t*>(&file[file.size() - kFooterBytes]),
      kFooterBytes);
  uint64_t places[4] = {};  // Of the metadata, and of the list.
  for (uint64_t& number : places) footer.ReadVarint64(&number);
  if (places[0] < kTrailerBytes || choices.OneIn(8))
    return MutateBytes(choices, file);
  const bool in_list = choices.OneIn(3);
  const size_t start = in_list ? places[2] : 0;
  const size_t size = 1 + (in_list ? places[3] : places[0] - kTrailerBytes);
  std::string block = file.substr(start, size);
  for (int left = ChooseChangeCount(choices); left > 0; --left)
    choices.From(block) = static_cast<char>(choices.Below(256));
  absl::StrAppend(&block,
                  std::string(BytesOfValue(Crc32c().Add(block).Masked())));
  file.replace(start, block.size(), block);
}

// Changes an entry or its bytes, and gives it the checksum of a plain tensor.
void MutateEntry(Choices& choices, std::string& value,
                 std::vector<std::string>& shards) {
  pb::BundleEntry entry;
  entry.ParseFromString(value);
  std::string& shard = shards[entry.shard_id() == 1 ? 1 : 0];
  if (choices.OneIn(3)) {
    MutateBytes(choices, shard);
  } else {
    MutateProto(choices, entry);
  }
  if (!choices.OneIn(4))
    entry.set_crc32c(
        Crc32c()
            .Add(absl::ClippedSubstr(shard, entry.offset(), entry.size()))
            .Masked());
  value = entry.SerializeAsString();
}

absl::Status ReadWholeAndPart(Choices& choices, const CheckpointReader& reader,
                              const CheckpointTensor& saved) {
  Allocator allocator(1 << 20);
  TensorSlice slice = TensorSlice::Whole(saved.shape);
  if (!saved.shape.empty()) {
    const int axis = choices.Below(std::ssize(saved.shape));
    slice.starts[axis] = choices.Integer();
    slice.lengths[axis] = choices.Integer();
  }
  if (const auto part = reader.ReadSlice(saved.name, slice, &allocator);
      part.ok())
    TROUPE_RETURN_IF_ERROR(CheckTensor(*part));
  TROUPE_ASSIGN_OR_RETURN(const Tensor whole,
                          reader.Read(saved.name, &allocator));
  return CheckTensor(whole);
}

std::string Gzipped(const std::string& bytes) {
  std::string packed;
  io::StringOutputStream sink(&packed);
  io::GzipOutputStream gzip(&sink);
  io::CodedOutputStream(&gzip).WriteString(bytes);
  gzip.Close();
  return packed;
}

// A .npy file whose header is well formed, whatever it says.
std::string ChooseNpy(Choices& choices) {
  const int item_bytes = choices.Among({4, 1, 2, 8, 16, 0, 12});
  Shape shape = ChooseShape(choices);
  std::string elements(NumElements(shape) * item_bytes, '\0');
  for (int left = choices.Below(4); left > 0 && !elements.empty(); --left)
    choices.From(elements) = static_cast<char>(choices.Below(256));
  if (!shape.empty() && choices.OneIn(3))
    choices.From(shape) = choices.Integer();
  const std::string order = choices.Among({"<", ">", "|", "="});
  const std::string kind = choices.Among({"f", "i", "u", "b", "c", "S", "U"});
  const int64_t width = choices.OneIn(8) ? choices.Integer()
                        : kind == "U"    ? item_bytes / 4
                                         : item_bytes;
  std::string header = absl::StrCat(
      "{'descr': '", order, kind, width,
      "', 'fortran_order': ", choices.Among({"False", "True"}), ", 'shape': (");
  for (const int64_t dim : shape) absl::StrAppend(&header, dim, ", ");
  header += "), }\n";
  if (choices.OneIn(4)) MutateBytes(choices, header);
  const auto length = static_cast<uint16_t>(header.size());
  return absl::StrCat("\x93NUMPY\1", std::string(1, '\0'), BytesOfValue(length),
                      header, elements);
}

absl::Status ReadAsDescribed(const std::string& path,
                             const std::string& member) {
  const absl::StatusOr<ArrayLayout> layout = DescribeArray(path, member);
  TROUPE_ASSIGN_OR_RETURN(const Tensor array, ReadArray(path, member));
  if (!layout.ok() || layout->dtype != array.dtype() ||
      layout->shape != array.shape())
    return Internal("the array is not as described");
  return CheckTensor(array);
}

constexpr char kJob[] = R"(name: "line"
model: "line.pbtxt"
init: "init"
train {
  fetch: "loss"
  target: "train"
  input { name: "x" file: "rows.npz" }
  input { name: "y" file: "y-*.npy" }
}
evaluate {
  fetch: "loss"
  input { name: "x" file: "rows.npz" array: "x" }
  input { name: "y" file: "y-0.npy" }
}
batch_size: 4
epochs: 2
replicas: 2
checkpoint { dir: "checkpoints" every_steps: 10 keep: 3 }
)";

}  // namespace

FuzzTarget CheckpointTarget(const std::string& folder) {
  const std::string source = "tests/fixtures/io/checkpoints/merged";
  const std::string prefix = folder + "/changed";
  const SortedTable original =
      ParseSortedTable(FileBytes(IndexFileName(source))).value();
  const std::vector<std::string> original_shards = {
      FileBytes(DataFileName(source, 0, 2)),
      FileBytes(DataFileName(source, 1, 2))};
  return [=](Choices& choices) -> absl::Status {
    SortedTable table = original;
    std::vector<std::string> shards = original_shards;
    for (int left = choices.Below(4); left > 0; --left) {
      auto& [key, value] = choices.From(table);
      key.empty() ? MutateBytes(choices, value)
                  : MutateEntry(choices, value, shards);
    }
    std::string index = SerializeSortedTable(table);
    if (choices.OneIn(3)) MutateTableFile(choices, index);
    PutFile(IndexFileName(prefix), index);
    for (int shard = 0; shard < 2; ++shard)
      PutFile(DataFileName(prefix, shard, 2), shards[shard]);
    TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                            CheckpointReader::Open(prefix));
    // Some of the fixture's tensors cannot be read even when it is whole.
    for (const CheckpointTensor& saved : reader.List()) {
      const absl::Status status = ReadWholeAndPart(choices, reader, saved);
      if (absl::IsInternal(status)) return status;
    }
    return reader.Verify();
  };
}

// .npy, .npz and IDX, plain and gzipped.
FuzzTarget ArrayTarget(const std::string& folder) {
  const std::string fixtures = "tests/fixtures/io/arrays/";
  const std::string zip = FileBytes(fixtures + "kinds.npz");
  std::vector<std::string> originals = {
      zip, FileBytes(fixtures + "two_streams.npy.gz"),
      TextOf(Gunzip(*FileRange::Open(fixtures + "int16.idx.gz")).value())};
  const std::vector<std::string> members = ListZip(FileRange(zip)).value();
  for (const std::string& member : members)
    originals.push_back(TextOf(Unzip(FileRange(zip), member).value()));
  return [=, path = folder + "/array"](Choices& choices) -> absl::Status {
    const bool made_up = choices.OneIn(3);
    std::string file = made_up            ? ChooseNpy(choices)
                       : choices.OneIn(2) ? originals[choices.Below(3)]
                                          : choices.From(originals);
    for (int left = made_up ? 0 : ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, file);
    if (choices.OneIn(16)) {
      TROUPE_RETURN_IF_ERROR(WriteZip(path, {{"only.npy", {file}}}));
    } else {
      PutFile(path, choices.OneIn(4) ? Gzipped(file) : file);
    }
    TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                            ListArrays(path));
    return ReadAsDescribed(path, names.empty() ? "" : choices.From(names));
  };
}

// As far as checking the job against its model and data.
FuzzTarget JobTarget(const std::string& folder) {
  std::filesystem::copy("examples/models/line.pbtxt", folder);
  const Tensor rows = Tensor::Vector<float>({1, 2, 3, 4, 5, 6, 7, 8});
  WriteNpz(folder + "/rows.npz", {{"x", rows}, {"z", rows}}).IgnoreError();
  WriteNpy(folder + "/y-0.npy", rows).IgnoreError();
  return
      [=, path = folder + "/job.textproto"](Choices& choices) -> absl::Status {
        pb::Job changed;
        google::protobuf::TextFormat::ParseFromString(kJob, &changed);
        for (int left = choices.Below(4); left > 0; --left)
          MutateProto(choices, changed);
        std::string text = changed.DebugString();
        while (choices.OneIn(3)) MutateBytes(choices, text);
        PutFile(path, text);
        TROUPE_ASSIGN_OR_RETURN(const pb::Job job, ReadJob(path));
        TROUPE_RETURN_IF_ERROR(CheckJobPaths(job, FileAccess({folder})));
        return LocateInJobFile(path, CheckAnyJob(job).status());
      };
}

}  // namespace troupe

// A folder of pictures as a source, with a subfolder for each class.
#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/core/status.h"
#include "runtime/data/source/image_folder.h"
#include "runtime/data/source/source_kinds.h"
#include "runtime/device/files/data_file.h"
#include "runtime/io/image/image.h"

namespace troupe {
namespace {

using Field = pb::SourceField;

constexpr int64_t kMostPictureBytes = 1 << 30;
// A folder's first pictures, up to this size, are decoded before its job
// starts.
constexpr int64_t kMostCheckedPictureBytes = 1 << 20;

bool TakesClass(Field::OfPicture kind) {
  return kind == Field::CLASS || kind == Field::ONE_HOT ||
         kind == Field::CLASS_NAME;
}

absl::StatusOr<std::string> ReadPicture(const std::string& path,
                                        const FileAccess& files) {
  TROUPE_ASSIGN_OR_RETURN(const std::string resolved, files.Resolve(path));
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(resolved));
  if (file.bytes() > kMostPictureBytes)
    return ResourceExhausted(path, ": a picture's file may have at most 1 GiB");
  absl::StatusOr<std::string> bytes = file.ReadStart(file.bytes());
  TROUPE_RETURN_IF_ERROR(Annotate(file.CheckUnchanged(file.stamp()), path));
  TROUPE_RETURN_IF_ERROR(Annotate(bytes.status(), path));
  return bytes;
}

// For inputs that take a class. It reads no file.
class ClassSource final : public RowSource {
 public:
  ClassSource(const pb::Source& source, const SourceTools& tools)
      : source_(source), folder_(source.images()), tools_(tools) {}

  bool is_in_memory() const override { return true; }

  absl::Status Read(absl::Span<RowBatch> batches,
                    const StopSignal& /*stop*/) override {
    for (RowBatch& batch : batches) {
      for (int i = 0; i < source_.field_size(); ++i)
        TROUPE_RETURN_IF_ERROR(
            Fill(source_.field(i).of_picture(), batch.rows, batch.fields[i]));
    }
    return absl::OkStatus();
  }

 private:
  int ClassOf(int64_t row) const {
    const auto& ends = folder_.class_end();
    return static_cast<int>(
        std::upper_bound(ends.begin(), ends.end() - 1, row) - ends.begin());
  }

  absl::Status Fill(Field::OfPicture kind, absl::Span<const int64_t> rows,
                    Tensor& to) const {
    if (kind == Field::CLASS_NAME) {
      for (size_t i = 0; i < rows.size(); ++i)
        to.data<std::string>()[i] = folder_.classes(ClassOf(rows[i]));
      return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor numbers,
                            Tensor::Allocate(DType::kInt32, to.shape()));
    SetZero(numbers);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (kind == Field::CLASS) {
        numbers.data<int32_t>()[i] = ClassOf(rows[i]);
      } else {
        numbers.data<int32_t>()[i * folder_.classes_size() + ClassOf(rows[i])] =
            1;
      }
    }
    absl::StatusOr<Tensor> converted = tools_.convert(numbers, to.dtype());
    TROUPE_RETURN_IF_ERROR(
        Annotate(converted.status(), "a class of " + folder_.path()));
    CopyElements(to.dtype(), converted->raw(), to.raw(), to.size());
    return absl::OkStatus();
  }

  const pb::Source& source_;
  const pb::ImageFolder& folder_;
  const SourceTools tools_;
};

class PictureSource final : public RowSource {
 public:
  PictureSource(const pb::Source& source,
                std::vector<absl::string_view> pictures,
                const SourceTools& tools)
      : source_(source), pictures_(std::move(pictures)), tools_(tools) {}

  absl::Status Read(absl::Span<RowBatch> batches,
                    const StopSignal& stop) override {
    std::vector<std::pair<RowBatch*, int64_t>> places;
    for (RowBatch& batch : batches) {
      for (int64_t i = 0; i < std::ssize(batch.rows); ++i)
        places.emplace_back(&batch, i);
    }
    return tools_.ForEach(std::ssize(places), [&](int64_t task) {
      return Fill(*places[task].first, places[task].second, stop);
    });
  }

 private:
  absl::Status Fill(RowBatch& batch, int64_t place,
                    const StopSignal& stop) const {
    TROUPE_RETURN_IF_ERROR(stop.Check());
    const absl::string_view picture = pictures_[batch.rows[place]];
    const std::string path =
        absl::StrCat(source_.images().path(), "/", picture);
    for (int i = 0; i < source_.field_size(); ++i) {
      Tensor& to = batch.fields[i];
      if (source_.field(i).of_picture() == Field::PATH) {
        to.data<std::string>()[place] = std::string(picture);
        continue;
      }
      TROUPE_ASSIGN_OR_RETURN(std::string bytes,
                              ReadPicture(path, *tools_.files));
      if (source_.field(i).of_picture() == Field::PIXELS) {
        TROUPE_RETURN_IF_ERROR(Annotate(Decode(bytes, to, place, stop), path));
      } else {
        // The model's own decoder could not name the file.
        TROUPE_RETURN_IF_ERROR(Annotate(CheckImageIsWhole(bytes), path));
        to.data<std::string>()[place] = std::move(bytes);
      }
    }
    return absl::OkStatus();
  }

  // A grey picture may lack its axis of channels.
  absl::Status Decode(absl::string_view bytes, Tensor to, int64_t place,
                      const StopSignal& stop) const {
    if (to.rank() == 3)
      TROUPE_RETURN_IF_ERROR(to.Reshape({to.dim(0), to.dim(1), to.dim(2), 1}));
    return tools_.fit_image(bytes, to, place, tools_.device->allocator(), stop);
  }

  // Its header must be sound. A file that lacks its format's last bytes may be
  // cut short or may only have more after them, which decoding tells.
  absl::Status CheckImageIsWhole(absl::string_view bytes) const {
    TROUPE_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
    if ((header.format == ImageFormat::kJpeg &&
         absl::EndsWith(bytes, "\xFF\xD9")) ||
        (header.format == ImageFormat::kPng &&
         absl::EndsWith(bytes, "IEND\xAE\x42\x60\x82")))
      return absl::OkStatus();
    return DecodeImage(bytes, {.jpeg = {.shrink = 8}},
                       tools_.device->allocator())
        .status();
  }

  const pb::Source& source_;
  const std::vector<absl::string_view> pictures_;
  const SourceTools tools_;
};

bool SuitsPictures(const Field& field, int64_t classes) {
  const bool is_text = static_cast<DType>(field.dtype()) == DType::kString;
  const int64_t elements = NumElements(field.row_shape());
  switch (field.of_picture()) {
    case Field::PIXELS:
      return !is_text && field.row_shape_size() >= 2;
    case Field::CLASS:
      return !is_text && elements == 1;
    case Field::ONE_HOT:
      return !is_text && elements == classes;
    case Field::BYTES:
    case Field::CLASS_NAME:
    case Field::PATH:
      return is_text && elements == 1;
    default:
      return false;
  }
}

// What an input takes of each picture.
absl::StatusOr<std::pair<Field::OfPicture, Shape>> ChooseField(
    const InputRequest& request, const std::vector<std::string>& classes) {
  const std::string column = absl::StrJoin(request.columns, ", ");
  if (!request.array.empty() ||
      (!column.empty() && column != "class" && column != "path"))
    return InvalidArgument(
        "a folder of images has no `array`, and its `column` can only be "
        "\"class\" or \"path\"");
  const auto refuse = [&](absl::string_view reason) {
    return InvalidArgument("'", request.name, "' takes ", request.dtype,
                           " of shape ", request.shape, ", ", reason);
  };
  const PartialShape& shape = request.shape;
  const std::optional<Shape> single = FitRow({}, shape);
  if (request.dtype == DType::kString || column == "path") {
    if (!single || request.dtype != DType::kString)
      return refuse("but each picture gives one string");
    return std::pair(column.empty()     ? Field::BYTES
                     : column == "path" ? Field::PATH
                                        : Field::CLASS_NAME,
                     *single);
  }
  if (column.empty() && (shape.rank() == 3 || shape.rank() == 4)) {
    const Shape row(shape.dims().begin() + 1, shape.dims().end());
    const int64_t channels = shape.rank() == 4 ? row[2] : 1;
    if (NumElements(row) < 1 || channels == 2 || channels > 4)
      return refuse(
          "but pictures need a fixed height and width, and then 1, 3 or 4 "
          "channels; export the model with such a shape");
    return std::pair(Field::PIXELS, row);
  }
  const int64_t count = std::ssize(classes);
  // Numbers that look like a class may as well be a weight or a probability.
  if (column.empty() &&
      (request.name == "sample_weight" ||
       (IsFloating(request.dtype) &&
        (!shape.has_rank() || (single && shape.rank() == 2 && count > 2)))))
    return refuse(
        absl::StrCat("which may not be meant for the number of one of ", count,
                     " classes; if it is, add column: \"class\""));
  if (single) return std::pair(Field::CLASS, *single);
  if (const std::optional<Shape> row = FitRow({count}, shape))
    return std::pair(Field::ONE_HOT, *row);
  return refuse(absl::StrCat("which is neither a picture nor one of the ",
                             count, " classes of ", request.images, ": ",
                             absl::StrJoin(classes, ", ")));
}

// Decodes the first pictures, which are all those of a small folder. Gives
// their files' mean size.
absl::StatusOr<int64_t> CheckFirstPictures(
    const std::string& folder, absl::Span<const std::string> pictures,
    const SourceTools& tools) {
  int64_t bytes = 0;
  int64_t count = 0;
  for (; count < std::ssize(pictures) && bytes < kMostCheckedPictureBytes;
       ++count) {
    const std::string path = absl::StrCat(folder, "/", pictures[count]);
    TROUPE_ASSIGN_OR_RETURN(const std::string file,
                            ReadPicture(path, *tools.files));
    TROUPE_RETURN_IF_ERROR(Annotate(
        DecodeImage(file, {.jpeg = {.shrink = 8}}, tools.device->allocator())
            .status(),
        path));
    bytes += std::ssize(file);
  }
  return bytes / std::max<int64_t>(count, 1);
}

// The pictures are in the order of their classes.
void SetClasses(const ImageListing& listing, pb::ImageFolder& folder) {
  size_t end = 0;
  for (const std::string& name : listing.classes) {
    const std::string prefix = name + "/";
    while (end < listing.pictures.size() &&
           listing.pictures[end].starts_with(prefix))
      ++end;
    folder.add_classes(name);
    folder.add_class_end(static_cast<int64_t>(end));
  }
}

}  // namespace

std::vector<absl::string_view> PicturesOf(const pb::ImageFolder& folder) {
  return absl::StrSplit(folder.pictures(), '\0', absl::SkipEmpty());
}

absl::StatusOr<InputData> DescribeImages(const InputRequest& request,
                                         const SourceTools& tools,
                                         pb::Source& source) {
  TROUPE_ASSIGN_OR_RETURN(ImageListing listing,
                          ListImages(request.images, *tools.files));
  InputData data;
  const auto warn = [&](const std::vector<std::string>& files,
                        absl::string_view reason) {
    if (files.empty()) return;
    data.warnings.push_back(absl::StrCat(
        "passing over ", request.images, "/", files[0],
        files.size() > 1 ? absl::StrCat(" and ", files.size() - 1, " more")
                         : "",
        ": ", reason));
  };
  warn(listing.unreadable, "only JPEG, PNG, GIF and BMP files are read");
  if (request.skips_loose_pictures && !listing.pictures.empty())
    warn(std::exchange(listing.loose_pictures, {}),
         "a picture must be in its class's subfolder");
  if (listing.pictures.empty() && listing.loose_pictures.empty())
    return InvalidArgument(request.images,
                           " holds no JPEG, PNG, GIF or BMP files");

  TROUPE_ASSIGN_OR_RETURN(const auto chosen,
                          ChooseField(request, listing.classes));
  const Field::OfPicture kind = chosen.first;
  data.field.set_of_picture(kind);
  data.row_shape = chosen.second;
  pb::ImageFolder& folder = *source.mutable_images();
  folder.set_path(request.images);
  std::vector<std::string>& pictures = listing.pictures;
  folder.set_rows(std::ssize(pictures) + std::ssize(listing.loose_pictures));
  if (TakesClass(kind)) {
    if (!listing.loose_pictures.empty())
      return InvalidArgument("'", request.name, "' takes a class, but ",
                             request.images, "/", listing.loose_pictures[0],
                             " has none; put each picture in a subfolder that "
                             "is named for its class");
    if (kind != Field::CLASS_NAME) data.classes = listing.classes;
    SetClasses(listing, folder);
    return data;
  }
  pictures.insert(pictures.begin(), listing.loose_pictures.begin(),
                  listing.loose_pictures.end());
  for (const std::string& picture : pictures)
    folder.mutable_pictures()->append(picture).push_back('\0');
  if (kind != Field::PATH) {
    TROUPE_ASSIGN_OR_RETURN(
        const int64_t bytes,
        CheckFirstPictures(request.images, pictures, tools));
    data.field.set_row_bytes(bytes);
  }
  return data;
}

absl::StatusOr<std::unique_ptr<RowSource>> OpenImages(
    const pb::Source& source, const SourceTools& tools) {
  const pb::ImageFolder& folder = source.images();
  const bool has_classes = !folder.classes().empty();
  for (const Field& field : source.field()) {
    if (!SuitsPictures(field, folder.classes_size()) ||
        TakesClass(field.of_picture()) != has_classes)
      return MalformedSource();
  }
  if (folder.class_end_size() != folder.classes_size())
    return MalformedSource();
  if (has_classes) return std::make_unique<ClassSource>(source, tools);
  std::vector<absl::string_view> pictures = PicturesOf(folder);
  if (std::ssize(pictures) != folder.rows()) return MalformedSource();
  return std::make_unique<PictureSource>(source, std::move(pictures), tools);
}

}  // namespace troupe

#include "runtime/data/source/image_folder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/io/file_system.h"

namespace troupe {
namespace {

constexpr absl::string_view kPictureEndings[] = {".bmp", ".gif", ".jpeg",
                                                 ".jpg", ".png"};
constexpr absl::string_view kOtherPictureEndings[] = {
    ".avif", ".heic", ".heif", ".jfif", ".jxl", ".tif", ".tiff", ".webp"};
constexpr absl::string_view kSystemFolders[] = {
    "$RECYCLE.BIN", "@eaDir",      "System Volume Information",
    "__MACOSX",     "__pycache__", "lost+found"};

bool HasEnding(absl::string_view name,
               absl::Span<const absl::string_view> endings) {
  return std::ranges::any_of(endings, [&](absl::string_view ending) {
    return absl::EndsWithIgnoreCase(name, ending);
  });
}

class ImageLister {
 public:
  ImageLister(const std::string& root, const FileAccess& files)
      : root_(root), files_(files) {}

  absl::StatusOr<ImageListing> Run() {
    TROUPE_RETURN_IF_ERROR(files_.Resolve(root_).status());
    TROUPE_ASSIGN_OR_RETURN(listing_.classes,
                            List("", listing_.loose_pictures));
    for (const std::string& name : listing_.classes) {
      // Folders that are found come after the one that has them, in this map
      // as in Keras's order.
      std::map<std::string, std::vector<std::string>> folders = {{name, {}}};
      for (auto& [folder, pictures] : folders) {
        TROUPE_ASSIGN_OR_RETURN(const auto inner, List(folder + "/", pictures));
        for (const std::string& path : inner) folders.try_emplace(path);
        std::ranges::move(pictures, std::back_inserter(listing_.pictures));
      }
    }
    return std::move(listing_);
  }

 private:
  // Gives the subfolders. A link to one is followed only at the top, so no walk
  // can go round.
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& prefix, std::vector<std::string>& pictures) {
    const FileSystem& disk = FileSystem::Local();
    const std::string folder =
        prefix.empty() ? root_ : absl::StrCat(root_, "/", prefix);
    TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
    std::vector<std::string> subfolders;
    for (const std::string& name : names) {
      if (name.starts_with('.') || std::ranges::count(kSystemFolders, name) > 0)
        continue;
      const std::string path = absl::StrCat(root_, "/", prefix, name);
      const bool is_picture = HasEnding(name, kPictureEndings);
      TROUPE_ASSIGN_OR_RETURN(FileKind kind, disk.KindOfEntry(path));
      if (kind == FileKind::kLink && (is_picture || prefix.empty())) {
        TROUPE_RETURN_IF_ERROR(files_.Resolve(path).status());
        if (!is_picture) {
          TROUPE_ASSIGN_OR_RETURN(kind, disk.KindOf(path));
        }
      }
      if (kind == FileKind::kFolder) {
        subfolders.push_back(prefix + name);
      } else if (is_picture) {
        pictures.push_back(prefix + name);
      } else if (HasEnding(name, kOtherPictureEndings)) {
        listing_.unreadable.push_back(prefix + name);
      }
    }
    return subfolders;
  }

  const std::string& root_;
  const FileAccess& files_;
  ImageListing listing_;
};

}  // namespace

absl::StatusOr<ImageListing> ListImages(const std::string& folder,
                                        const FileAccess& files) {
  return ImageLister(folder, files).Run();
}

}  // namespace troupe

// Images beside their masks.
#include <ATen/ATen.h>

#include <set>

#include "base/hash.h"
#include "data/id_names.h"
#include "data/targets/readers.h"
#include "io/archive.h"

namespace flashcaps::data {
namespace {

constexpr size_t kMostMaskClasses = 255;
constexpr int64_t kLeastUsualTile = 512;

// 255 marks unlabelled pixels where the others count through the classes. In black and white it is a class.
std::string unlabelled_value(const std::set<int32_t>& values, const ReadOptions& options) {
  const std::string& named =
      options.given.ignore_value.empty() ? options.remembered.ignore_value : options.given.ignore_value;
  if (!named.empty() && named != "none" && !mask_value(named))
    throw UsageError("ignore_value must be a whole number, a colour such as #000000, or none; got {:?}", named);
  if (!named.empty()) return named;
  return values.size() > 2 && *values.rbegin() == 255 && *std::next(values.rbegin()) < 4 * std::ssize(values) ? "255"
                                                                                                              : "";
}

// Replaces the files' values by positions among the classes.
void number_mask_classes(Targets& targets, const ReadOptions& options) {
  std::set<int32_t> values;
  for (const Mask& mask : targets.masks) {
    for (const Mask::Run& run : mask.runs) values.insert(run.value);
    if (values.size() > kMostMaskClasses + 1) {
      throw Error("the masks, up to {}, have over {} different values; save them without smoothing, as PNG", mask.name,
                  kMostMaskClasses);
    }
  }
  targets.settled.ignore_value = unlabelled_value(values, options);
  std::map<int32_t, int32_t> positions;
  targets.names = options.model_classes;
  for (int32_t at = 0; at < std::ssize(targets.names); ++at) positions[mask_value(targets.names[at]).value_or(-1)] = at;
  if (const std::optional<int32_t> ignored = mask_value(targets.settled.ignore_value)) positions[*ignored] = -1;
  if (options.model_classes.empty() && values.contains(255) && !positions.contains(255) &&
      targets.settled.ignore_value.empty())
    targets.settled.ignore_value = "none";

  const auto name_of_value = [has_colours = *values.rbegin() >= kColour](int32_t value) {
    return has_colours ? fmt::format("#{:06x}", value >= kColour ? value - kColour : value * 0x010101)
                       : std::to_string(value);
  };
  for (const int32_t value : values) {
    if (positions.contains(value) || !options.model_classes.empty()) continue;
    if (value < 0 || (value > UINT16_MAX && value < kColour))
      throw Error("the masks have the value {}; give it as --set ignore_value, or keep them from 0 to 65535", value);
    positions[value] = static_cast<int32_t>(targets.names.size());
    targets.names.push_back(name_of_value(value));
  }
  for (Mask& mask : targets.masks) {
    for (Mask::Run& run : mask.runs) {
      if (!positions.contains(run.value)) {
        throw Error(
            "the mask {} has the value {}, which the model does not know; if it means unlabelled, pass --set "
            "ignore_value",
            mask.name, name_of_value(run.value));
      }
      run.value = positions.at(run.value);
    }
  }
}

// Up to three tiles a side, so that each still shows what surrounds a thing.
int64_t tile_side_for(const std::vector<Mask>& masks, const ReadOptions& options) {
  if (options.given.tile >= 0 || options.remembered.tile >= 0)
    return options.given.tile >= 0 && options.remembered.tile < 0 ? options.given.tile : options.remembered.tile;
  std::vector<int64_t> sides(masks.size());
  std::ranges::transform(masks, sides.begin(), [](const Mask& of) { return std::max(of.size.height, of.size.width); });
  std::ranges::sort(sides);
  const int64_t usual = sides[sides.size() / 2];
  return usual > 2 * kLeastUsualTile ? std::max(kLeastUsualTile, usual / 3) : 0;
}

// Each tile becomes an image of its own, in its whole image's group. Outside its core it is unlabelled.
void cut_into_tiles(Catalog& catalog, int64_t side) {
  struct Piece {
    int32_t image;
    Tile tile;
    ImageSize whole;
    std::string mask;
  };
  const auto pieces = std::make_shared<std::vector<Piece>>();
  std::vector<Mask>& masks = catalog.targets->masks;
  const std::vector<Mask> wholes = std::exchange(masks, {});
  const ImageSource files = catalog.sources.front();
  for (const Catalog::Entry& entry : std::exchange(catalog.entries, {})) {
    const Mask& mask = wholes[entry.index];
    const at::Tensor pixels = mask.pixels();
    for (const Tile& tile : tiles_of(mask.size, side)) {
      const at::Tensor own = at::full({tile.rows.length, tile.columns.length}, -1, at::kInt);
      tile.core().of(own).copy_(tile.core().of(tile.of(pixels)));
      masks.emplace_back(Mask::of(own)).name = mask.name;
      catalog.entries.push_back({0, static_cast<int32_t>(pieces->size()), 0,
                                 entry.group >= 0 ? entry.group : catalog.groups.number_of(files.name(entry.index)),
                                 entry.role});
      pieces->push_back({entry.index, tile, mask.size, mask.name});
    }
  }
  const auto name = [=](int64_t index) {
    const Piece& piece = (*pieces)[index];
    return fmt::format("{}[{},{}]", files.name(piece.image), piece.tile.rows.first, piece.tile.columns.first);
  };
  const auto stamp = [=](int64_t index) {
    const Piece& piece = (*pieces)[index];
    return hash_bytes(bytes_of(&piece.tile, 1), files.stamp(piece.image) ^ hash_bytes(bytes_of(&piece.whole, 1)));
  };
  const auto read = [=](int64_t index, int64_t /*wanted_side*/) {
    const Piece& piece = (*pieces)[index];
    const io::Image whole = files.read(piece.image, std::max(piece.whole.height, piece.whole.width));
    require_size_of_mask(files.name(piece.image), whole.full_size, piece.mask, piece.whole);
    return io::Image{piece.tile.of(whole.pixels).contiguous(), {piece.tile.rows.length, piece.tile.columns.length}};
  };
  catalog.sources = {{.count = std::ssize(*pieces), .name = name, .stamp = stamp, .read = read}};
}

}  // namespace

Catalog read_masks(const io::Path& path, const ReadOptions& options) {
  const io::Path root = std::filesystem::is_directory(path) || !io::is_archive(path) ? path : io::unpacked(path);
  if (!std::filesystem::is_directory(root))
    throw Error("masks are read from a folder of image files, and {} is none", path.string());
  DataFiles files(root, options);
  const std::string& remembered = options.remembered.labels_key;
  const bool fits = std::ranges::any_of(
      files.images(), [&](const std::string& of) { return of.find(remembered) != std::string::npos; });
  const MaskedImages found =
      pair_with_masks(files, options.given.labels_key.empty() && fits ? remembered : options.given.labels_key);

  Catalog catalog{.reading = {.layout = "masks", .parts = {{}}}};
  std::vector<std::string> images, masks, bare;
  for (size_t at = 0; at < found.images.size(); ++at) {
    (found.masks[at].empty() ? bare : images).push_back(found.images[at]);
    if (found.masks[at].empty()) continue;
    masks.push_back(found.masks[at]);
    catalog.add_entry("masks", role_in_path(found.images[at]).value_or(Role::kTrain));
  }
  if (images.empty())
    throw Error("found no image with a mask in {}; lay them out as images/x.jpg beside masks/x.png", path.string());
  if (!bare.empty())
    catalog.warnings.push_back(fmt::format("{} images, such as {}, have no mask; left out", bare.size(), bare[0]));
  if (found.lone_masks > 0)
    catalog.warnings.push_back(fmt::format("{} masks have no image; left out", found.lone_masks));
  catalog.sources.push_back(file_source(root, std::move(images), options));

  MaskFiles read = read_mask_files(root, masks);
  if (read.were_soft)
    catalog.warnings.emplace_back("the masks have soft edges; greys from 128 up count as 255, and the others as 0");
  Targets& targets = *(catalog.targets = std::make_shared<Targets>());
  targets.masks = std::move(read.masks);
  targets.settled = {.task = "masks",
                     .tile = tile_side_for(targets.masks, options),
                     .palette = {read.palette.begin(), read.palette.end()}};
  number_mask_classes(targets, options);
  return catalog;
}

void finish_masks(Catalog& catalog) {
  if (catalog.targets && catalog.targets->settled.tile > 0) cut_into_tiles(catalog, catalog.targets->settled.tile);
}

void require_size_of_mask(const std::string& image, const ImageSize& size, const std::string& mask,
                          const ImageSize& own) {
  if (size == own) return;
  throw Error("the mask {} is {}x{} pixels, and its image {} is {}x{}", mask, own.height, own.width, image, size.height,
              size.width);
}

bool has_only_storage_folders(const Catalog& catalog) {
  std::set<std::string> folders;
  for (const Catalog::Entry& entry : catalog.entries) {
    for (const io::Path& folder : io::Path(catalog.file_of(entry)).parent_path()) {
      if (!role_in_name(folder.native()) && !is_storage(folder.native())) folders.insert(folder);
    }
  }
  return folders.size() <= 1;
}

}  // namespace flashcaps::data

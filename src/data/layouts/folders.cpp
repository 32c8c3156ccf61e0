// Walks down a tree of images, past wrappings, splits and parts, to the folders that are the classes.
#include <fmt/ranges.h>

#include <ranges>

#include "base/text.h"
#include "data/layouts/layouts.h"
#include "data/layouts/level.h"
#include "data/layouts/masks.h"
#include "io/csv.h"

namespace flashcaps::data {
namespace {

// "a/b/c" -> "a". Empty for a path without a folder.
std::string_view first_folder(std::string_view path) {
  return path.substr(0, path.find('/') == std::string_view::npos ? 0 : path.find('/'));
}

std::string_view without_first_folder(std::string_view path) { return path.substr(path.find('/') + 1); }

bool is_nested(std::string_view path) { return !first_folder(path).empty(); }

// Tiny ImageNet keeps its validation images in one folder, and lists each with its class.
std::map<std::string, std::string, std::less<>> listed_labels(const io::Path& split) {
  std::map<std::string, std::string, std::less<>> labels;
  if (!std::filesystem::exists(split / "val_annotations.txt")) return labels;
  const io::Bytes text = io::map_text(split / "val_annotations.txt");
  io::CsvReader rows(text.view, '\t');
  for (std::vector<std::string_view> cells; rows.next(cells);) {
    if (cells.size() > 1) labels.emplace(cells[0], cells[1]);
  }
  return labels;
}

class Walk {
 public:
  // Where the folders leave it open whether they are the classes, it goes further down only if `deeper`.
  Walk(const io::Path& root, const std::vector<std::string>& images, const ReadOptions& options, bool deeper)
      : root_(root), options_(options), deeper_(deeper) {
    for (const std::string& image : images) images_.push_back({image, image});
    while (descend()) {
    }
  }

  bool met_doubt() const { return met_doubt_; }
  io::Path folder() const { return root_ / wrapping_; }

  std::optional<Catalog> catalog(std::vector<std::string>& files) {
    const Level classes = level();
    const bool has_no_classes = !is_literal() && !classes.empty() &&
                                (are_storage(classes) || (classes.size() == 1 && is_generic(classes.begin()->first)));
    if (has_no_classes && are_storage(classes)) {
      throw MissingLabels(
          "{} has images but no labels, since folders such as {} only store them; if they are the classes, pass --set "
          "layout=folders",
          root_.string(), classes.begin()->first);
    }
    leave_out([&](const Image& image) { return has_no_classes || (image.label.empty() && !is_nested(image.rest)); },
              "are in no class folder");
    if (images_.empty()) return std::nullopt;

    Catalog catalog{.layout = "folders", .warnings = warnings_};
    std::vector<std::string> names;
    for (const Image& image : images_) {
      if (!image.part.empty()) catalog.possible_ids[Catalog::kOuterFolders].set(names.size(), std::string(image.part));
      catalog.add_entry(image.label.empty() ? std::string(first_folder(image.rest)) : image.label, image.role);
      names.emplace_back(image.path.substr(wrapping_.size()));
      files.emplace_back(image.path);
    }
    catalog.sources.push_back(file_source(folder(), std::move(names), options_));
    // train/00003 and test/3 are one class, but 03 beside 3 is meant to be another.
    if (has_splits_) catalog.settle_labels();
    if (const auto odd = unlikely_classes(classes); !odd.empty() && !is_literal()) {
      catalog.warnings.push_back(fmt::format(
          "{} count as classes, though their names or few images suggest otherwise; move away any that is none",
          fmt::join(odd | std::views::take(10), ", ")));
    }
    if (!has_splits_ && std::ranges::any_of(classes, [](const auto& of) {
          return squeezed(of.first) == "train" && !of.second.subfolders.empty();
        }))
      catalog.warnings.emplace_back(
          "the folder train counts as a class, since no folder beside it is called val or test");
    return catalog;
  }

 private:
  struct Image {
    std::string_view path;
    std::string_view rest;  // Below the folders that have been passed.
    Role role = Role::kTrain;
    std::string_view part;
    std::string label;  // If a list gives it.
  };

  // The user has said that the first folders are the classes.
  bool is_literal() const { return options_.given.layout == "folders" || options_.takes_every_folder; }

  Level level() const {
    Level folders;
    for (const Image& image : images_) {
      if (!is_nested(image.rest)) continue;
      Folder& folder = folders[first_folder(image.rest)];
      ++folder.images;
      if (const auto inner = first_folder(without_first_folder(image.rest)); !inner.empty())
        folder.subfolders.insert(inner);
    }
    return folders;
  }

  void leave_out(const std::function<bool(const Image&)>& test, const char* why) {
    const auto first = std::ranges::find_if(images_, test);
    if (first == images_.end()) return;
    const std::string_view example = first->path;
    warnings_.push_back(fmt::format("{} images, such as {}, {}; left out", std::erase_if(images_, test), example, why));
  }

  // Of the images, keeps those whose folder passes the test, and goes into it.
  void enter(const std::function<bool(std::string_view)>& test) {
    leave_out(
        [&](const Image& image) {
          return image.label.empty() && !(is_nested(image.rest) && test(first_folder(image.rest)));
        },
        "are in no class folder");
    for (Image& image : images_) image.rest = without_first_folder(image.rest);
  }

  bool holds(Answer answer) {
    met_doubt_ |= answer == Answer::kMaybe;
    return answer == Answer::kYes || (answer == Answer::kMaybe && deeper_);
  }

  // Returns false at the classes.
  bool descend() {
    const Level folders = level();
    if (folders.empty()) return false;
    if (const auto found = strays(folders); !found.empty() && !is_literal()) {
      leave_out([&](const Image& image) { return found.contains(first_folder(image.rest)); },
                "look like figures or examples");
      return true;
    }
    if (const auto splits = splits_among(folders); !splits.empty() && !has_splits_) {
      enter_splits(splits);
      return true;
    }
    const bool may_pass = !is_literal();
    if ((may_pass || (folders.size() == 1 && !has_splits_)) && holds(is_wrapping(folders))) {
      enter([inner = largest(folders)](std::string_view name) { return name == inner; });
      if (!has_splits_ && !has_parts_) wrapping_.append(largest(folders)).push_back('/');
      return true;
    }
    const bool is_asked_for = options_.given.layout == "subfolders" && !has_parts_;
    if (!is_asked_for && !(may_pass && holds(are_parts(folders)))) return false;
    for (Image& image : images_) image.part = first_folder(image.rest);
    enter([](std::string_view /*name*/) { return true; });
    has_parts_ = true;
    deeper_ = false;
    return true;
  }

  void enter_splits(const std::map<std::string_view, Role>& splits) {
    std::map<Role, std::string_view> by_role;
    std::map<Role, std::map<std::string, std::string, std::less<>>> listed;
    for (const auto& [name, role] : splits) {
      if (const auto [other, is_new] = by_role.try_emplace(role, name); !is_new)
        throw Error("{} has two folders for the {} split, {} and {}; keep one", folder().string(), split_name(role),
                    other->second, name);
      listed[role] = listed_labels(folder() / name);
    }
    for (Image& image : images_) {
      if (const auto split = splits.find(first_folder(image.rest)); split != splits.end()) image.role = split->second;
    }
    enter([&](std::string_view name) { return splits.contains(name); });
    for (Image& image : images_) {
      // Unzipping makes train/train/CLASS and test/test. Without more folders below, train/train is the vehicle.
      const bool is_doubled = squeezed(first_folder(image.rest)) == squeezed(by_role[image.role]) &&
                              (is_nested(without_first_folder(image.rest)) || image.role != Role::kTrain);
      if (is_doubled) image.rest = without_first_folder(image.rest);
      if (squeezed(first_folder(image.rest)) != "images") continue;
      image.rest = without_first_folder(image.rest);
      if (const auto found = listed[image.role].find(image.rest); found != listed[image.role].end())
        image.label = found->second;
    }
    has_splits_ = true;
  }

  io::Path root_;
  const ReadOptions& options_;
  bool deeper_;
  std::vector<Image> images_;
  std::string wrapping_;  // The folders that all images share, each with its slash.
  bool has_splits_ = false;
  bool has_parts_ = false;
  bool met_doubt_ = false;
  std::vector<std::string> warnings_;
};

}  // namespace

Proposals propose_folders(const io::Inventory& files, const ReadOptions& options) {
  std::vector<std::string> images = files.images;
  const std::vector<std::string> masks = options.takes_every_folder ? std::vector<std::string>() : take_masks(images);
  Proposals all;
  bool is_open = false;
  const auto propose = [&](bool deeper) {
    Proposal proposal{deeper ? "subfolders" : "folders", files.root};
    proposal.name = fmt::format("the {} in {}", proposal.layout, files.root.string());
    proposal.attempt([&] {
      Walk walk(files.root, images, options, deeper);
      is_open = walk.met_doubt();
      // A wrapping is picked by its path.
      if (deeper && is_open && walk.folder() != all.front().path) proposal.setting = shell_word(walk.folder().string());
      if (!deeper) proposal.path = walk.folder();
      return walk.catalog(proposal.files);
    });
    if (proposal.catalog && !masks.empty())
      proposal.catalog->warnings.push_back(
          fmt::format("{} images, such as {}, are masks of others; left out", masks.size(), masks.front()));
    all.push_back(std::move(proposal));
  };
  propose(false);
  if (options.given.layout == "subfolders") {
    all.front().layout = "subfolders";
  } else if (is_open) {
    propose(true);
    for (Proposal& proposal : all) proposal.is_guess = true;
  }
  std::erase_if(all, [](const Proposal& proposal) { return !proposal.catalog && !proposal.failure; });
  return all;
}

}  // namespace flashcaps::data

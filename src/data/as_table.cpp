#include "data/as_table.h"

#include "data/label_lists.h"
#include "io/cache.h"
#include "io/csv.h"

namespace flashcaps::data {
namespace {

// Names that could be taken for lists go into a list themselves.
std::string label_cell(const Dataset& dataset, const Split& split, const Sample& sample, bool needs_lists) {
  if (!needs_lists) return dataset.label_text(sample);
  Json list = Json::array();
  for (const int32_t label : split.labels_of(sample)) list.push_back(dataset.classes[label]);
  return to_text(list);
}

}  // namespace

std::vector<io::Path> folders_of_files(const Dataset& dataset) {
  std::vector<io::Path> folders;
  for (const ImageSource& source : dataset.sources) {
    if (!source.folder) throw Error("a table lists files, and these images are in {}", source.name(0));
    if (io::is_in_cache(
            folders.emplace_back(std::filesystem::weakly_canonical(std::filesystem::absolute(*source.folder / "."))),
            "unpacked"))
      throw Error("a table lists files, and these images are in an archive; unpack it, and give its folder");
  }
  return folders;
}

void write_as_table(const Dataset& dataset, const io::Path& file) {
  std::vector<io::Path> folders = folders_of_files(dataset);
  for (io::Path& folder : folders)
    folder =
        folder.lexically_relative(std::filesystem::weakly_canonical(std::filesystem::absolute(io::folder_of(file))));
  const std::set<std::string> classes(dataset.classes.begin(), dataset.classes.end());
  const bool needs_lists = std::ranges::any_of(classes, [&](const std::string& name) {
    const auto is_separator = [&](char letter) {
      return letter != '_' && letter != '-' && is_list_of(classes, name, letter);
    };
    return name.find_first_of("|[{,;") != std::string::npos || std::ranges::any_of(name, is_separator);
  });
  std::vector<std::string> rows(dataset.size());
  std::string last_path;
  for (const auto& [name, split] : dataset.splits) {
    for (const Sample& sample : split.samples) {
      const std::string own = dataset.signals ? recording_of(dataset.name_of(sample)) : dataset.name_of(sample);
      const std::string path = (folders[sample.source] / own).lexically_normal();
      // A recording's windows follow one another.
      if (std::exchange(last_path, path) == path && dataset.signals) continue;
      // An image without a group is one of its own.
      const std::string group =
          dataset.groups.empty() ? "" : ',' + io::csv_text(sample.group < 0 ? path : dataset.groups[sample.group]);
      rows[sample.number] = fmt::format("{},{},{}{}\n", io::csv_text(path),
                                        io::csv_text(label_cell(dataset, split, sample, needs_lists)), name, group);
    }
  }
  std::vector<std::string_view> pieces{dataset.groups.empty() ? "path,label,split\n" : "path,label,split,group\n"};
  pieces.insert(pieces.end(), rows.begin(), rows.end());
  io::write_atomically(file, pieces);
}

}  // namespace flashcaps::data

#include "data/reader/reader.h"

#include <span>
#include <unordered_set>

#include "base/hash.h"
#include "base/text.h"
#include "data/id_names.h"
#include "data/image_axes.h"
#include "data/label_lists.h"
#include "data/path_pattern.h"

namespace flashcaps::data {
namespace {

using Part = Reading::Part;

// Spreadsheets turn the id 3 into 3.0, and some keyboards have digits of their own.
std::string as_id(const std::string& text) {
  return text.find_first_not_of("0123456789") == std::string::npos ? text : whole_number(text).value_or(text);
}

// That archive's tables of signals have no header, and names such as GunPoint_TRAIN.tsv.
bool is_of_the_ucr(const Table& table) {
  const std::string stem = io::Path(table.name()).stem();
  return !table.has_header() && (stem.ends_with("_TRAIN") || stem.ends_with("_TEST")) &&
         io::extension_of(table.name()) != ".csv";
}

// What a reading says of one image.
struct Item {
  std::string path;   // From the data's root; empty for a row of pixels.
  std::string label;  // Empty if its cell is; joined if it has several or none.
  std::string group;
  std::optional<Role> split;
  bool is_missing = false;                                        // Its file.
  std::vector<std::pair<std::string, std::string>> possible_ids;  // By their columns' names.
  io::CsvReader before{{}, ','}, after{{}, ','};                  // Around its row.

  void complete_from(const Item& other) {
    if (!split) split = other.split;
    if (group.empty()) group = other.group;
    possible_ids.insert(possible_ids.end(), other.possible_ids.begin(), other.possible_ids.end());
  }
};
using Items = std::vector<Item>;

class Reader {
 public:
  Reader(DataFiles& files, const ReadOptions& options, Catalog& catalog)
      : files_(files), options_(options), catalog_(catalog), reading_(catalog.reading) {}

  void read() {
    std::unordered_map<std::string, Item> from_the_side;
    for (const Part& side : reading_.side_tables) {
      if (!side.split) taken_.clear();
      for (Item& item : rows_of(side)) from_the_side[item.path].complete_from(item);
    }
    fault_.clear();
    taken_.clear();
    for (const Part& part : reading_.parts) {
      Items items = part.table.empty() ? images_in_folders(part) : rows_of(part);
      for (Item& item : items) {
        if (const auto side = from_the_side.find(item.path); side != from_the_side.end())
          item.complete_from(side->second);
      }
      apply_label_pattern(items);
      add(part, items);
    }
    if (!fault_.empty()) throw Error("{}", fault_);
  }

 private:
  std::string name_of(const std::string& path) const {
    const std::string& folder = reading_.folder.native();
    if (folder.empty() || path.starts_with('/')) return path;
    return path.starts_with(folder + '/') ? path.substr(folder.size() + 1)
                                          : io::Path(path).lexically_relative(folder).string();
  }

  Items images_in_folders(const Part& part) const {
    Items items;
    items.reserve(files_.images().size());
    const std::string start = reading_.folder.empty() ? "" : reading_.folder.string() + '/';
    for (const std::string& path : files_.images()) {
      Item item{.split = part.split};
      bool fits = path.starts_with(start);
      for (size_t at = 0, from = start.size(); fits && at < part.folders.size(); ++at) {
        const size_t slash = path.find('/', from);
        const std::string_view folder = std::string_view(path).substr(from, slash - from);
        fits = slash != std::string::npos &&
               (part.folders[at].empty() ? !reading_.strays.contains(folder) : folder == part.folders[at]);
        if (at == part.label_folder) item.label = folder;
        if (at != part.label_folder && part.folders[at].empty())
          item.possible_ids = {{Catalog::kOuterFolders, std::string(folder)}};
        from = slash + 1;
      }
      if (!fits || (!reading_.masks.empty() && reading_.masks.contains(kind_of_file(path)))) continue;
      item.path = path;
      items.push_back(std::move(item));
    }
    return items;
  }

  // The positions of the columns that a part names.
  struct Positions {
    std::optional<size_t> path, group;
    std::vector<size_t> labels, marks, possible_ids;
  };

  static Positions positions_of(const Part& part, const Table& table) {
    Positions at;
    if (part.pixels.empty()) at.path = table.column(part.images);
    if (!part.groups.empty()) at.group = table.column(part.groups);
    for (const std::string& name : part.labels) at.labels.push_back(table.column(name));
    for (const Reading::SplitMark& mark : part.split_marks) at.marks.push_back(table.column(mark.column));
    // Numbers are ids only if their column's name says so; otherwise they are ages, sizes or pixels.
    Cells first;
    io::CsvReader rows = table.rows();
    for (size_t column = 0, count = table.next(rows, first) && table.has_header() ? table.columns().size() : 0;
         column < count; ++column) {
      const bool has_a_use = column == at.path ||
                             std::ranges::count(at.labels, column) + std::ranges::count(at.marks, column) > 0 ||
                             std::ranges::binary_search(part.pixels, column);
      if (!has_a_use && (!number_in(first[column]) || names_ids(table.columns()[column])))
        at.possible_ids.push_back(column);
    }
    return at;
  }

  // Throws, with a message that follows the row's place, if the row is faulty.
  void read_row(const Part& part, const Table& table, const Positions& at, const Cells& cells, Item& item) const {
    if (item.after.quote_left_open()) throw Error("opens a quote that is never closed");
    if (cells.size() > table.columns().size() || (!part.pixels.empty() && cells[part.pixels.back()].empty())) {
      throw Error("has {} cells where the first row has {}",
                  std::ranges::count_if(cells, [](auto cell) { return cell.data() != nullptr; }),
                  table.columns().size());
    }
    const auto cell = [&](size_t column, const char* what) {
      std::string value = value_in(cells[column]);
      if (is_missing(value)) throw Error("has no {}", what);
      return value;
    };
    if (at.path) item.path = cell(*at.path, "path");
    std::ranges::replace(item.path, '\\', '/');
    if (options_.reads_numbers) {
      for (const size_t column : at.labels) item.label += value_in(cells[column]) + kAfterNumber;
    } else if (at.labels.size() == 1 && !value_in(cells[at.labels[0]]).empty()) {
      item.label = io::without_json_wrapping(cell(at.labels[0], "label"));
    } else if (at.labels.size() > 1) {
      std::vector<std::string> marked;
      for (const size_t column : at.labels) {
        const std::string mark = mark_in(cells[column]);
        if (mark != "0" && mark != "1") throw Error("has neither 0 nor 1 in the column {}", table.columns()[column]);
        if (mark == "1") marked.push_back(table.columns()[column]);
      }
      item.label = marked.size() == 1 ? marked.front() : joined(marked);
    }
    if (at.group) item.group = as_id(cell(*at.group, "group"));
    for (const size_t column : at.possible_ids)
      item.possible_ids.emplace_back(table.columns()[column], as_id(value_in(cells[column])));
    item.split = part.split;
    for (size_t mark = 0; mark < at.marks.size(); ++mark) {
      item.split = part.split_marks[mark].split;
      if (mark_in(cells[at.marks[mark]]) == part.split_marks[mark].value) return;
    }
    if (!at.marks.empty())
      throw Error("has the split {:?}; it must be train, val or test", cell(at.marks.back(), "split"));
  }

  void note_fault(const Table& table, const Item& item, const std::string& what) {
    if (fault_.empty()) fault_ = fmt::format("{}, {}", table.place(item.after), what);
    ++catalog_.faulty_rows;
  }

  Items rows_of(const Part& part) {
    const Table& table = files_.table(part.table, part.numbering);
    const Positions at = positions_of(part, table);
    Items items;
    Cells cells;
    size_t count = 0;
    for (io::CsvReader rows = table.rows(); at.path && table.next(rows, cells);) ++count;
    items.reserve(count);
    for (io::CsvReader rows = table.rows(), before = rows; table.next(rows, cells); before = rows) {
      Item item{.before = before, .after = rows};
      try {
        read_row(part, table, at, cells, item);
        items.push_back(std::move(item));
      } catch (const Error& error) {
        note_fault(table, item, error.what());
      }
    }
    if (!at.path) return items;
    find_files(part, table, items);
    join_repeated_rows(table, items);
    return items;
  }

  // Replaces the paths as they are written by those of the files.
  void find_files(const Part& part, const Table& table, Items& rows) {
    std::vector<DataFiles::Mention> mentions;
    mentions.reserve(rows.size());
    for (const Item& row : rows) {
      std::vector<std::string>& clues = mentions.emplace_back(row.path).clues;
      const std::string split = row.split ? split_name(row.split.value_or(Role::kTrain)) : "";
      clues = {split.empty() ? "" : fmt::format("{}/{}", split, row.label), row.label, row.group};
      for (const auto& [column, value] : row.possible_ids) clues.push_back(value);
      clues.push_back(split);
      std::erase(clues, "");
    }
    files_.find(part.table, part.split, mentions, [&](const std::string& file) { return taken_.contains(file); });
    for (size_t at = 0; at < rows.size(); ++at) {
      const auto& [written, clues, found] = mentions[at];
      rows[at].path =
          found.empty() ? (io::Path(part.table).parent_path() / written).lexically_normal().string() : found[0];
      rows[at].is_missing = found.empty();
      if (found.size() < 2) continue;
      note_fault(table, rows[at],
                 fmt::format("names {:?}, which could be {} or {}; give paths from the table's folder", written,
                             found[0], found[1]));
      rows[at].path.clear();
    }
    std::erase_if(rows, [](const Item& row) { return row.path.empty(); });
    for (size_t at = 0; at < rows.size() && part.split; ++at) taken_.insert(rows[at].path);
  }

  // If any image has rows with different labels, the rows of each image become one.
  void join_repeated_rows(const Table& table, Items& rows) {
    std::unordered_map<std::string_view, Item*> firsts(rows.size());
    std::vector<std::pair<Item*, Item*>> repeats;
    for (Item& row : rows) {
      if (const auto [first, is_new] = firsts.try_emplace(row.path, &row); !is_new)
        repeats.emplace_back(first->second, &row);
    }
    const auto differ = [](const std::pair<Item*, Item*>& of) {
      const auto& [one, other] = std::tie(of.first->label, of.second->label);
      return one != other && whole_number(one).value_or(one) != whole_number(other);
    };
    if (std::ranges::none_of(repeats, differ)) return;
    for (const auto& [first, row] : repeats) {
      if (first->split != row->split || first->group != row->group)
        note_fault(table, *row, fmt::format("gives {} another split or group than an earlier row", name_of(row->path)));
      if (differ({first, row})) {
        if (!is_joined(first->label))
          catalog_.count_list(fmt::format("{}, gives {} the label {:?} after {:?}", table.place(row->after),
                                          name_of(row->path), row->label, first->label));
        first->label = joined({first->label, row->label});
        first->after = {{}, ','};
      }
      row->path.clear();
    }
    std::erase_if(rows, [](const Item& row) { return row.path.empty(); });
  }

  void apply_label_pattern(Items& items) const {
    if (reading_.label_pattern.empty()) return;
    const PathPattern pattern(reading_.label_pattern, "label_pattern");
    for (Item& item : items) item.label = pattern.find_in(item.path);
    std::erase_if(items, [](const Item& item) { return item.label.empty(); });
  }

  void add(const Part& part, Items& items) {
    const bool paths_name_splits = !part.label_folder && std::ranges::all_of(items, [&](const Item& item) {
      return !item.split && role_in_path(name_of(item.path));
    });
    const Table* table = part.table.empty() ? nullptr : &files_.table(part.table, part.numbering);
    std::vector<std::string> names;
    for (const Item& item : items) {
      names.push_back(name_of(item.path));
      catalog_.missing_files += item.is_missing ? 1 : 0;
      if (is_joined(item.label) && item.after.line() > 0)
        catalog_.count_list(fmt::format("{}, marks {}", table->place(item.after),
                                        parts_of(item.label).empty() ? "no label" : "several labels"));
      if (item.label.empty() && !part.labels.empty() && catalog_.first_without_label.empty())
        catalog_.first_without_label = table->place(item.after) + ", has no label";
      for (const auto& [column, value] : item.possible_ids)
        catalog_.possible_ids[column].set(catalog_.entries.size(), value);
      catalog_.add_entry(
          item.label, (paths_name_splits ? role_in_path(names.back()) : item.split).value_or(Role::kTrain), item.group);
    }
    if (items.empty()) return;
    catalog_.sources.push_back(part.pixels.empty()
                                   ? file_source(files_.root() / reading_.folder, std::move(names), options_)
                                   : pixel_source(*table, part.pixels, items));
  }

  ImageSource pixel_source(const Table& table, const std::vector<size_t>& columns, const Items& items) const {
    const auto starts = std::make_shared<std::vector<io::CsvReader>>();
    for (const Item& item : items) starts->push_back(item.before);
    AxisHints hints{
        .count = 1,
        .signal_axes =
            is_of_the_ucr(table) && options_.expects != Expected::kImages && options_.given.axes.empty() ? "nl" : ""};
    // The first row stands for all in the kind, the names and the stamps.
    io::Array like_first = as_images(table.pixels(starts->front(), columns), table.name(), options_, hints);
    if (like_first.shape[1] == 1) hints.signal_axes = "nl";
    const auto pixels = [=, options = options_](int64_t index) {
      return as_images(table.pixels((*starts)[index], columns), table.name(), options, hints);
    };
    like_first.shape[0] = std::ssize(*starts);
    ImageSource source = array_source(like_first, table.name(), io::Path(table.name()).filename());
    source.stamp = [of_row = source.stamp, of_columns = hash_bytes(bytes_of(columns.data(), columns.size()))](
                       int64_t index) { return of_row(index) ^ of_columns; };
    source.array.reset();
    source.read = [=](int64_t index, int64_t /*wanted_side*/) { return image_of(pixels(index).row(0)); };
    if (source.recording) source.recording = [=](int64_t index) { return recording_in(pixels(index).row(0)); };
    return source;
  }

  DataFiles& files_;
  const ReadOptions& options_;
  Catalog& catalog_;
  const Reading& reading_;
  std::unordered_set<std::string> taken_;  // By the tables before this one.
  std::string fault_;                      // The first.
};

// A label without a column in one of the tables would count as absent from all its images.
void require_same_label_columns(const std::vector<Part>& parts) {
  const std::set<std::string> first(parts[0].labels.begin(), parts[0].labels.end());
  for (const Part& part : parts) {
    std::vector<std::string> differing;
    std::ranges::set_symmetric_difference(std::set(part.labels.begin(), part.labels.end()), first,
                                          std::back_inserter(differing));
    if (first.size() > 1 && !differing.empty())
      throw Error("{} and {} must have the same 0/1 columns, and only one has {:?}", parts[0].table, part.table,
                  differing.front());
  }
}

}  // namespace

void read_files(DataFiles& files, const ReadOptions& options, Catalog& catalog) {
  catalog.holds_numbers = options.reads_numbers;
  Reader(files, options, catalog).read();
  const std::vector<Part>& parts = catalog.reading.parts;
  const auto has_other_columns = [&](const Part& part) { return part.labels != parts[0].labels; };
  if (options.reads_numbers && parts[0].labels.size() > 1 && std::ranges::any_of(parts, has_other_columns))
    throw Error("the tables beside {} must have its columns of numbers, in its order", parts[0].table);
  if (options.reads_numbers) return;
  require_same_label_columns(parts);
  const bool is_split_as_asked = !(options.given.label_separator + options.remembered.label_separator).empty();
  if (!parts[0].labels.empty() || is_split_as_asked) find_label_lists(catalog, options, parts[0].labels.size() > 1);
  // train/00003 and test/3 are one class, but the folder 03 beside the folder 3 is meant to be another.
  if (!parts[0].label_folder || parts[0].split) catalog.settle_labels();
}

}  // namespace flashcaps::data

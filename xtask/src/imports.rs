//! Fails if modules import each other in a circle, as files or as folders.

use anyhow::{Context, Result, bail};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};
use syn::{UseTree, visit::Visit};

const CRATE_ROOTS: [&str; 3] =
    ["limiter-common/src/lib.rs", "limiter-ebpf/src/main.rs", "limiter-user/src/lib.rs"];

/// A path from the crate's root.
type Module = Vec<String>;

/// Every path that a file names, outside its tests and its macro calls.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.0.push(with(&name.ident)),
            UseTree::Rename(rename) => self.0.push(with(&rename.ident)),
            UseTree::Glob(_) => self.0.push(prefix.to_vec()),
            UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_tree(prefix, tree))
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

fn read(file: &Path, module: Module, files: &mut BTreeMap<Module, Paths>) -> Result<()> {
    let syntax =
        syn::parse_file(&fs::read_to_string(file).with_context(|| file.display().to_string())?)?;
    for item in &syntax.items {
        if let syn::Item::Mod(syn::ItemMod { ident, content: None, .. }) = item {
            let folder = file.with_file_name(ident.to_string());
            let child =
                if folder.is_dir() { folder.join("mod.rs") } else { folder.with_extension("rs") };
            read(&child, [&module[..], &[ident.to_string()]].concat(), files)?;
        }
    }
    files.entry(module).or_default().visit_file(&syntax);
    Ok(())
}

/// The module that `path` leads to from `from`, unless it leaves the crate.
fn resolve(from: &Module, path: &[String], files: &BTreeMap<Module, Paths>) -> Option<Module> {
    let mut module = from.clone();
    for (position, name) in path.iter().enumerate() {
        match name.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ if files.contains_key(&[&module[..], std::slice::from_ref(name)].concat()) => {
                module.push(name.clone())
            }
            _ if position == 0 => return None,
            _ => break,
        }
    }
    Some(module)
}

/// The modules that are in a circle, or lead to one. An import counts between the two neighbors
/// under the folder where its ends part, so a circle of folders shows too.
fn circling(files: &BTreeMap<Module, Paths>) -> BTreeSet<(String, String)> {
    let mut imports = BTreeSet::new();
    for (from, Paths(paths)) in files {
        // Exported macros are named at the crate's root, wherever they stand.
        for to in paths
            .iter()
            .filter_map(|path| resolve(from, path, files))
            .filter(|to| to != from && !to.is_empty())
        {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let neighbor = |module: &Module| module[..module.len().min(shared + 1)].join("::");
            imports.insert((neighbor(from), neighbor(&to)));
        }
    }
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        let count = imports.len();
        imports.retain(|(from, to)| importers.contains(to) && imported.contains(from));
        if imports.len() == count {
            return imports;
        }
    }
}

pub fn check(workspace: &Path) -> Result<()> {
    for root in CRATE_ROOTS {
        let mut files = BTreeMap::new();
        read(&workspace.join(root), Module::new(), &mut files)?;
        let lines: Vec<_> =
            circling(&files).iter().map(|(from, to)| format!("  {from} imports {to}")).collect();
        if !lines.is_empty() {
            bail!("under {root}, imports go in a circle:\n{}", lines.join("\n"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn circles_of_files_and_of_folders_are_found() {
        let imports = |sources: [&str; 4]| {
            let modules = ["a", "a x", "a y", "b"]
                .map(|module| module.split(' ').map(String::from).collect());
            let mut files = BTreeMap::<Module, Paths>::new();
            for (module, source) in modules.into_iter().zip(sources) {
                files.entry(module).or_default().visit_file(&syn::parse_file(source).unwrap());
            }
            circling(&files).len()
        };
        assert_eq!(imports(["pub use x::X;", "use super::y::Y;", "use crate::b::B;", ""]), 0);
        assert_eq!(imports(["pub use x::X;", "use super::{Parent};", "", ""]), 2);
        assert_eq!(imports(["", "", "use crate::b::B;", "fn f() { crate::a::x::g() }"]), 2);
    }
}

//! The `#[tool]` attribute. Use it through the `paperclip-tool` crate.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Attribute, Error, FnArg, Ident, ItemFn, Pat, Result, ReturnType};

/// Makes a function a tool, for `export_tools!` to list.
///
/// Beside the function, it declares a struct of the same name that holds the arguments. So a parameter takes doc
/// comments, and the `serde` and `schemars` attributes of a field. The options are the fields of `Options`.
#[proc_macro_attribute]
pub fn tool(options: proc_macro::TokenStream, function: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(options.into(), function.into()).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(options: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(function)?;
    let options = option_fields(options)?;
    let (names, fields): (Vec<_>, Vec<_>) =
        function.sig.inputs.iter_mut().map(take_field).collect::<Result<_>>()?;

    let ItemFn { attrs, vis, sig, .. } = &function;
    let (ident, name) = (&sig.ident, sig.ident.unraw().to_string());
    if sig.asyncness.is_some() || !sig.generics.params.is_empty() {
        return Err(Error::new_spanned(sig, "a tool cannot be async or generic"));
    }
    let ReturnType::Type(_, outcome) = &sig.output else {
        return Err(Error::new_spanned(sig, "a tool returns a `Result`"));
    };
    let lines: Vec<_> = attrs.iter().filter_map(doc_line).collect();
    if lines.is_empty() {
        return Err(Error::new_spanned(
            ident,
            "add a doc comment, which tells the planner what the tool does",
        ));
    }

    Ok(quote! {
        #function

        #[doc(hidden)]
        #[allow(non_camel_case_types)]
        #[derive(::paperclip_tool::serde::Deserialize, ::paperclip_tool::schemars::JsonSchema)]
        #[serde(crate = "::paperclip_tool::serde", deny_unknown_fields)]
        #[schemars(crate = "::paperclip_tool::schemars")]
        #vis struct #ident { #(#fields),* }

        impl ::paperclip_tool::typed::Tool for #ident {
            const FUNCTION: &str = #name;
            const DOC_LINES: &[&str] = &[#(#lines),*];
            const OPTIONS: ::paperclip_tool::typed::Options =
                ::paperclip_tool::typed::Options { #(#options,)* ..::paperclip_tool::typed::Options::NONE };

            type Outcome = #outcome;

            fn run(self) -> Self::Outcome {
                #ident(#(self.#names),*)
            }
        }
    })
}

/// `KEY = VALUE` sets that field of `Options`, and `KEY` alone sets it to true.
fn option_fields(options: TokenStream) -> Result<Vec<TokenStream>> {
    let mut fields = Vec::new();
    let parser = syn::meta::parser(|option| {
        let key = option.path.require_ident()?;
        let value = match option.value() {
            Ok(value) => value.parse::<syn::Expr>()?.into_token_stream(),
            Err(_) => quote!(true),
        };
        fields.push(quote!(#key: ::core::option::Option::Some(#value)));
        Ok(())
    });
    parser.parse2(options)?;
    Ok(fields)
}

/// The name and the field for a parameter, whose attributes move to the field.
fn take_field(parameter: &mut FnArg) -> Result<(Ident, TokenStream)> {
    if let FnArg::Typed(typed) = parameter
        && let Pat::Ident(pattern) = &*typed.pat
    {
        let (attributes, name, kind) = (std::mem::take(&mut typed.attrs), &pattern.ident, &typed.ty);
        if let syn::Type::Reference(_) = **kind {
            return Err(Error::new_spanned(kind, "a tool owns its arguments: take `String` for `&str`"));
        }
        return Ok((name.clone(), quote!(#(#attributes)* #name: #kind)));
    }
    Err(Error::new_spanned(parameter, "write this as `name: Type`, since the name is the argument's"))
}

fn doc_line(attribute: &Attribute) -> Option<&syn::Expr> {
    let pair = attribute.meta.require_name_value().ok()?;
    pair.path.is_ident("doc").then_some(&pair.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_cannot_be_a_tool_is_told_why() {
        for (function, why) in [
            ("fn f() -> Result<u8> {}", "add a doc comment"),
            ("/** Does. */ fn f() {}", "returns a `Result`"),
            ("/** Does. */ async fn f() -> Result<u8> {}", "async or generic"),
            ("/** Does. */ fn f<T>(a: T) -> Result<u8> {}", "async or generic"),
            ("/** Does. */ fn f(a: &str) -> Result<u8> {}", "take `String`"),
            ("/** Does. */ fn f((a, b): (u8, u8)) -> Result<u8> {}", "`name: Type`"),
            ("/** Does. */ fn f(self) -> Result<u8> {}", "`name: Type`"),
        ] {
            let error = expand(TokenStream::new(), function.parse().unwrap()).unwrap_err().to_string();
            assert!(error.contains(why), "{function}: {error}");
        }
    }
}

//! `ringway check`: tries the settings without any server.

use anyhow::Result;

use super::Config;
use super::features::check_webhook_events;
use super::setup::Setup;

/// A report on settings that a node would start with, or the error that would stop it.
pub fn check(config: Config) -> Result<String> {
    let setup = Setup::new(&config)?;
    check_webhook_events(&setup)?;
    let Setup { router, namespaces, warnings, .. } = setup;
    let names: Vec<_> = namespaces.iter().filter_map(|(name, _)| name).collect();
    let mut lines = vec![
        "The settings are valid.".to_owned(),
        format!("  name        {}", router.name),
        format!("  clients     {}", config.listen),
        format!("  internal    {}", config.internal_listen),
        format!("  namespaces  {}", if names.is_empty() { "none".into() } else { names.join(", ") }),
    ];
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    Ok(lines.join("\n"))
}

"""DataModules, which select the scenes and cameras of each sample."""

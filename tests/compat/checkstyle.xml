<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
  "https://checkstyle.org/dtds/configuration_1_3.dtd">
<module name="Checker">
  <property name="charset" value="UTF-8"/>
  <property name="fileExtensions" value="java"/>

  <module name="FileLength"><property name="max" value="250"/></module>
  <module name="LineLength"><property name="max" value="100"/></module>
  <module name="FileTabCharacter"/>
  <module name="NewlineAtEndOfFile"/>

  <module name="TreeWalker">
    <!-- Likely mistakes -->
    <module name="EmptyCatchBlock"/>
    <module name="EmptyStatement"/>
    <module name="EqualsHashCode"/>
    <module name="StringLiteralEquality"/>
    <module name="UnusedLocalVariable"/>

    <!-- Shape -->
    <module name="HideUtilityClassConstructor"/>
    <module name="MethodLength"><property name="max" value="50"/></module>
    <module name="MissingJavadocType"><property name="scope" value="package"/></module>
    <module name="OneTopLevelClass"/>
    <module name="RedundantModifier"/>

    <!-- Imports -->
    <module name="AvoidStarImport"/>
    <module name="ImportOrder">
      <property name="option" value="top"/>
      <property name="sortStaticImportsAlphabetically" value="true"/>
    </module>
    <module name="RedundantImport"/>
    <module name="UnusedImports"/>

    <!-- Names and layout -->
    <module name="ConstantName"/>
    <module name="Indentation"/>
    <module name="LocalVariableName"/>
    <module name="MemberName"/>
    <module name="MethodName"/>
    <module name="NeedBraces"/>
    <module name="TypeName"/>
    <module name="WhitespaceAfter"/>
    <module name="WhitespaceAround"/>
  </module>
</module>
